# The entries of a series that some targets need, in order, as { name, diff }.
{ gpuTargets }:
{
  targets,
  folder ? ../../pkgs/vllm/patches,
  series ? (fromTOML (builtins.readFile (folder + "/series.toml"))).patch,
}:
let
  inherit (builtins) any elem;

  isFor = entry: target: elem (if elem target gpuTargets then "gpu" else "cpu") entry.targets;
  resolve = entry: {
    inherit (entry) name;
    diff = folder + "/${entry.name}.patch";
  };
in
map resolve (builtins.filter (entry: any (isFor entry) targets) series)
