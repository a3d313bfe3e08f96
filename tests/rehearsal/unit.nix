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
  service = (import ../../nix/module/service.nix { inherit pkgs; } "test" config).serviceConfig;
in
map (command: command.drvPath) ([ service.ExecStart ] ++ service.ExecStartPost)
