# services.vllm-gfx: one hardened systemd unit for each instance.
{ lockedPkgs }:
{ config, lib, ... }:
let
  cfg = config.services.vllm-gfx;
  instances = lib.filterAttrs (_: instance: instance.enable) cfg.instances;
  sharing = import ./sharing.nix { inherit lib instances; };
  each = make: lib.mapAttrs' (name: instance: lib.nameValuePair "vllm-gfx-${name}" (make name instance)) instances;
in
{
  _class = "nixos";

  options.services.vllm-gfx = {
    pkgs = lib.mkOption {
      type = lib.types.pkgs;
      default = lockedPkgs;
      defaultText = lib.literalMD "the nixpkgs that vllm-gfx locks";
      description = "The nixpkgs that the engines are built from.";
    };
    instances = lib.mkOption {
      type = lib.types.attrsOf (
        lib.types.submodule [
          ./instance.nix
          { _module.args = { inherit (cfg) pkgs; }; }
        ]
      );
      default = { };
      description = "The servers. Each is the unit, the user and the group `vllm-gfx-<name>`.";
    };
  };

  config = {
    assertions = import ./assertions.nix { inherit lib instances sharing; };

    systemd.services = each (
      name: instance:
      import ./service.nix {
        inherit (cfg) pkgs;
        inherit (sharing.${name}) after;
      } name (instance // { memoryShare = sharing.${name}.share; })
    );

    users.groups = each (_: _: { });
    users.users = each (
      name: _: {
        isSystemUser = true;
        group = "vllm-gfx-${name}";
      }
    );

    networking.firewall = {
      allowedTCPPorts = lib.mapAttrsToList (_: instance: instance.port) (
        lib.filterAttrs (_: instance: instance.openFirewall) instances
      );
      trustedInterfaces = lib.concatMap (instance: instance.cluster.trustedInterfaces) (lib.attrValues instances);
    };
  };
}
