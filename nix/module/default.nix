# services.vllm-gfx: one hardened systemd unit for each instance.
{ lockedPkgs }:
{ config, lib, ... }:
let
  cfg = config.services.vllm-gfx;
  instances = lib.filterAttrs (_: instance: instance.enable) cfg.instances;
  sharing = import ./sharing.nix { inherit lib instances; };
  swapped = lib.filterAttrs (_: instance: instance.llamaSwap) instances;
  units = lib.filterAttrs (_: instance: !instance.llamaSwap) instances;
  each = make: lib.mapAttrs' (name: instance: lib.nameValuePair "vllm-gfx-${name}" (make name instance)) units;

  firewall = import ./firewall.nix {
    inherit lib instances;
    inherit (config.networking) firewall;
  };
  llamaSwap = import ./llama-swap.nix {
    inherit (cfg) pkgs;
    inherit lib sharing;
    instances = swapped;
  };
  onGpu = lib.any (instance: instance.targets != [ "cpu" ]) (lib.attrValues instances);
  locks = lib.unique (lib.concatMap (each: each.locks) (lib.attrValues sharing));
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

  config = lib.mkMerge [
    {
      assertions = import ./assertions.nix {
        inherit lib instances sharing;
        inherit (config.services) llama-swap;
      };
      warnings = lib.mapAttrsToList (
        name: _:
        "services.vllm-gfx.instances.${name}: the firewall is off or admits more than cluster.peers, "
        + "so the group starts only on WireGuard, or with cluster.privateNetwork"
      ) (lib.filterAttrs (_: each: each.cluster.peers != [ ] && !each.cluster.privateNetwork && !firewall.admitsOnlyPeers each) units);

      systemd.services = lib.concatMapAttrs (
        name: instance:
        import ./service.nix {
          inherit (cfg) pkgs;
          sharing = sharing.${name};
          isFirewalled = firewall.admitsOnlyPeers instance;
        } name instance
      ) units;
      systemd.tmpfiles.rules = map (file: "f ${file} 0440 root render") locks ++ lib.optional onGpu (import ./cards.nix).rule;

      users.groups = each (_: _: { });
      users.users = each (
        name: _: {
          isSystemUser = true;
          group = "vllm-gfx-${name}";
        }
      );

      networking.firewall = firewall.config;
    }
    (lib.mkIf (swapped != { }) { inherit (llamaSwap) services systemd users; })
  ];
}
