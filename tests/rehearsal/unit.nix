# The two commands of an instance's unit, from the module alone: the rehearsal's nixpkgs cannot make a NixOS.
instance: pkgs:
let
  inherit
    (pkgs.lib.evalModules {
      modules = [
        ../../nix/module/instance.nix
        instance
      ];
      specialArgs = { inherit pkgs; };
    })
    config
    ;
  commands = import ../../nix/module/commands.nix { inherit pkgs; } "test" config;
in
[
  commands.serve.drvPath
  commands.ready.drvPath
]
