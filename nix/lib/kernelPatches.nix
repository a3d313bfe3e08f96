# Of some patches, those that the compiled extensions are built with. Leaving out the Python-only ones is what
# keeps a change to them from recompiling the kernels.
patches:
let
  inherit (builtins)
    all
    any
    concatMap
    filter
    isList
    ;

  changed = diff: concatMap (match: if isList match then match else [ ]) (
    builtins.split "\n[-+][-+][-+] [ab]/([^\n\t]+)" ("\n" + builtins.readFile diff)
  );
  isPython = path: builtins.match "(vllm|tests)/.*" path != null;

  # A patch that is fetched or built cannot be read while evaluating.
  paths = patch: if builtins.isPath patch.diff then changed patch.diff else [ ];
  onlyPython = patch: paths patch != [ ] && all isPython (paths patch);
  onlyCompiled = patch: paths patch != [ ] && !(any isPython (paths patch));
in
# A patch of both kinds may build on any Python patch before it.
if all (patch: onlyPython patch || onlyCompiled patch) patches then filter onlyCompiled patches else patches
