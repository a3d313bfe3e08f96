# The instances that share a GPU: each one's part of its memory, with whom it takes turns to start, and what is wrong.
{ lib, instances }:
let
  # In thousandths. Alone, vLLM takes 920. Together they must leave room for each process's runtime.
  default = 920;
  most = 950;
  least = 20;

  onGpu = lib.filterAttrs (_: instance: instance.targets != [ "cpu" ]) instances;
  first = values: lib.findFirst (value: value != null) null values;
  setting =
    instance: name:
    first (map (key: instance.settings.${key} or null) [ name (lib.replaceStrings [ "-" ] [ "_" ] name) ]);

  typed = instance: first (map (setting instance) [ "gpu-memory-utilization" "device-memory-utilization" ]);
  asked = instance: first [ instance.memoryShare (typed instance) ];
  thousandths =
    share: builtins.floor (1000 * (if lib.isString share then builtins.fromJSON (lib.trim share) else share) + 0.5);

  # The GPUs that it names, by device or by number. With none named, it may get any that it has code for.
  cards =
    instance:
    let
      variables = map (name: instance.environment."${name}_VISIBLE_DEVICES" or null) [ "ROCR" "HIP" "CUDA" ];
      numbers = first (variables ++ [ (setting instance "device-ids") ]);
      entries = lib.filter (entry: lib.isString entry && entry != "") (builtins.split "[, ]+" (toString numbers));
    in
    map lib.toLower (if instance.gpus == null then entries else instance.gpus);

  # llama-swap runs one of its instances at a time, beside all the others.
  atOnce =
    names:
    let
      swapped = lib.filter (name: onGpu.${name}.llamaSwap) names;
    in
    if swapped == [ ] then [ names ] else map (one: lib.subtractLists (lib.remove one swapped) names) swapped;

  # An integrated GPU's memory is the desktop's too, so the launcher takes only what it needs of an even part.
  inherit (lib.importTOML ../../src/vllm_gfx_hardware/targets.toml) chips targets;
  mayBeIntegrated =
    target:
    targets.${target}.integrated or false
    || lib.any (chip: chip.integrated or false && chip.compatible or null == target) (lib.attrValues (chips // targets));

  # For each instance, those that may be on one GPU with it: a list of names for each such GPU.
  groups = lib.mapAttrs (
    name: instance:
    let
      isAlike = other: lib.intersectLists other.targets instance.targets != [ ];
      holders =
        card: lib.attrNames (lib.filterAttrs (_: other: if cards other == [ ] then isAlike other else lib.elem card (cards other)) onGpu);
      theirs = lib.concatMap cards (lib.filter isAlike (lib.attrValues onGpu));
    in
    lib.filter (names: lib.length names > 1 && lib.elem name names) (
      lib.unique (lib.concatMap atOnce (map holders (if cards instance == [ ] then theirs ++ [ null ] else cards instance)))
    )
  ) onGpu;

  stated = names: lib.filter (share: share != null) (map (name: asked onGpu.${name}) names);
  taken = names: lib.foldl' builtins.add 0 (map thousandths (stated names));
  others = names: lib.length names - lib.length (stated names);
  evenPart = names: (default - taken names) / others names;
  isCrowded = names: taken names > most || (others names > 0 && evenPart names < least);
in
lib.mapAttrs (
  name: instance:
  let
    mine = groups.${name} or [ ];
  in
  {
    share =
      if asked instance != null || mine == [ ] then
        instance.memoryShare
      else
        lib.foldl' lib.min default (map evenPart mine) / 1000.0;
    isCeiling = asked instance == null && mine != [ ] && lib.any mayBeIntegrated instance.targets;
    locks = map (names: "/run/vllm-gfx/${builtins.hashString "md5" (toString names)}.lock") mine;
    after = lib.filter (other: other < name && !onGpu.${other}.llamaSwap) (lib.unique (lib.concatLists mine));
    mistakes =
      map (
        names:
        "the memory shares of ${lib.concatStringsSep ", " names}, which may be on one GPU, add up to too much; "
        + "lower memoryShare until they are at most 0.95 together, or name other gpus"
      ) (lib.filter isCrowded mine)
      ++ lib.optional (instance.memoryShare != null && typed instance != null)
        "memoryShare and settings.gpu-memory-utilization are the same thing; set one"
      ++ lib.optional (instance.memoryShare != null && !onGpu ? ${name}) "memoryShare is set, but the target is cpu";
  }
) instances
