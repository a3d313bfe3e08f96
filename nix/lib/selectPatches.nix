# The patches that any of some targets needs, in order: those of a series, and then a user's own. Each is
# { name, diff, targets }, and its `targets` are those of the given ones that need it.
{ isFor }:
{
  targets,
  without ? [ ],
  extra ? [ ],
  folder ? ../../pkgs/vllm/patches,
  series ? (fromTOML (builtins.readFile (folder + "/series.toml"))).patch,
}:
let
  inherit (builtins) attrNames elem filter;

  ours = entry: {
    inherit (entry) name;
    targets = entry.targets or null;
    diff = folder + "/${entry.name}.patch";
  };

  fromFile = diff: {
    inherit diff;
    name = builtins.unsafeDiscardStringContext (diff.name or (baseNameOf diff));
    targets = "cpu gpu";
  };
  theirs =
    entry:
    if !builtins.isAttrs entry || entry ? outPath then
      fromFile entry
    else if entry ? patch && attrNames (removeAttrs entry [ "targets" ]) == [ "patch" ] then
      fromFile entry.patch // removeAttrs entry [ "patch" ]
    else
      throw "vllm-gfx: each of extraPatches is a file or { patch, targets }, and one has: ${toString (attrNames entry)}";

  narrow = patch: patch // { targets = filter (isFor patch.name patch.targets) targets; };
  kept = filter (entry: !elem entry.name without) series;
in
filter (patch: patch.targets != [ ]) (map narrow (map ours kept ++ map theirs extra))
