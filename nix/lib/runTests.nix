# Every case of the test_*.nix files in this folder, as { "file: case" = { expr, expected }; }.
let
  inherit (builtins) attrNames concatMap;
  files = builtins.filter (file: builtins.match "test_.*[.]nix" file != null) (attrNames (builtins.readDir ./.));
  cases =
    file:
    let
      tests = import (./. + "/${file}");
    in
    map (name: {
      name = "${file}: ${name}";
      value = tests.${name};
    }) (attrNames tests);
in
builtins.listToAttrs (concatMap cases files)
