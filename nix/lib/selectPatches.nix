# The entries of a series that some targets need, in order, as { name, diff, files }.
{ gpuTargets }:
{
  targets,
  version,
  folder ? ../../pkgs/vllm/patches,
  series ? (fromTOML (builtins.readFile (folder + "/series.toml"))).patch,
}:
let
  inherit (builtins) any elem;

  isFor = entry: target: elem target entry.targets || (elem "gpu" entry.targets && elem target gpuTargets);

  resolve =
    entry:
    if elem version entry.vllm then
      {
        inherit (entry) name;
        diff = folder + "/${entry.name}.patch";
        files = map (path: {
          inherit path;
          source = folder + "/../files/${path}";
        }) (entry.files or [ ]);
      }
    else
      throw "vllm-gfx: the patch ${entry.name} is not written for vLLM ${version}; port it, and list that version in series.toml";
in
map resolve (builtins.filter (entry: any (isFor entry) targets) series)
