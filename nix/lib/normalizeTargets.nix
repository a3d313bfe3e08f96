# Targets as they were typed, in a list or in one string, to a sorted list with no repeats.
{ targets, words }:
typed:
let
  inherit (builtins)
    attrNames
    concatMap
    concatStringsSep
    filter
    isString
    ;

  items = if builtins.isList typed then typed else [ typed ];
  names = attrNames (builtins.groupBy (name: name) (concatMap words items));
  unknown = filter (name: !(targets ? ${name})) names;
  refuse = problem: throw "vllm-gfx: ${problem}; valid targets: ${concatStringsSep ", " (attrNames targets)}";
in
if !(builtins.all isString items) then
  refuse "targets must be strings"
else if unknown != [ ] then
  refuse "unknown target ${concatStringsSep ", " unknown}"
else if names == [ ] then
  refuse "the list of targets is empty"
else
  names
