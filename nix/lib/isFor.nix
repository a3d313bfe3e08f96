# Whether a patch is for a target. pkgs/vllm/patches/series.toml describes a patch's `targets`.
{ targets, gpuTargets, words }:
patch: wanted:
let
  inherit (builtins)
    all
    any
    attrNames
    concatMap
    concatStringsSep
    elem
    filter
    isAttrs
    isList
    isString
    toJSON
    ;

  toList = value: if isList value then value else [ value ];
  gpus = map (name: targets.${name}) gpuTargets;
  isFact = key: all (gpu: gpu ? ${key} && !isList gpu.${key} && !isAttrs gpu.${key}) gpus;
  facts = filter isFact (attrNames (builtins.head gpus));
  refuse = problem: throw "vllm-gfx: the patch ${patch} ${problem}";

  byName =
    name:
    if name == "gpu" then
      gpuTargets
    else if targets ? ${name} then
      [ name ]
    else
      refuse "has the unknown target ${name}; valid targets: gpu, ${concatStringsSep ", " (attrNames targets)}";

  byFact =
    fact: value:
    let
      found = filter (name: targets.${name}.${fact} == value) gpuTargets;
      values = attrNames (builtins.groupBy (gpu: toJSON gpu.${fact}) gpus);
    in
    if !elem fact facts then
      refuse "has the unknown fact ${fact}; valid facts: ${concatStringsSep ", " facts}"
    else if found == [ ] then
      refuse "asks for ${fact} = ${toJSON value}, which no target has; valid values: ${concatStringsSep ", " values}"
    else
      found;

  byFacts =
    given:
    let
      each = map (fact: concatMap (byFact fact) (toList given.${fact})) (attrNames given);
    in
    builtins.deepSeq each (filter (name: all (elem name) each) gpuTargets);

  choose =
    item:
    if isString item then
      concatMap byName (words item)
    else if isAttrs item && item != { } then
      byFacts item
    else
      refuse "needs `targets`, a list of names and of tables of facts";

  each = map choose (toList wanted);
  chosen = builtins.concatLists each;
in
if chosen == [ ] || any (names: names == [ ]) each then
  refuse "has `targets` with an item that fits no target, or with no item"
else
  target: elem target chosen
