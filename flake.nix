{
  description = "ROCm torch, Triton and a patched vLLM for a chosen list of AMD GPUs";

  # A revision of nixpkgs-unstable, and not the channel, which moves on even when ROCm's torch is broken in it.
  # docs/flake.md says how to choose another.
  inputs.nixpkgs.url = "github:NixOS/nixpkgs/5adc50831c259f87faeb09ddf930d43597197473";

  outputs =
    { self, nixpkgs }:
    let
      system = "x86_64-linux";
      pkgs = nixpkgs.legacyPackages.${system};
      stacks = import ./nix/stacks.nix { inherit pkgs; };
    in
    {
      lib = import ./nix;

      overlays.default = self.lib.mkOverlay { targets = self.lib.gpuTargets; };

      nixosModules.default = import ./nix/module { lockedPkgs = pkgs; };
      templates.default = {
        path = ./templates/default;
        description = "vLLM for a list of AMD GPUs, with a patch of your own";
      };

      packages.${system} = import ./nix/packages.nix { inherit stacks; };
      apps.${system} = import ./nix/apps.nix { inherit pkgs stacks; };
      devShells.${system} = import ./nix/shells.nix { inherit stacks; };
      checks.${system} = import ./checks { inherit pkgs stacks; };

      # `nix flake check` leaves these alone. They need a card or KVM, or take a nixpkgs of their own to evaluate.
      legacyPackages.${system} = stacks.named (target: "vllm-${target}-source") "package" stacks.source // {
        cardChecks = builtins.mapAttrs (_: stack: stack.cardCheck) stacks.gpus;
        nixosTest = stacks.cached.cpu.callPackage ./checks/nixos-test.nix { module = self.nixosModules.default; };
      };
    };
}
