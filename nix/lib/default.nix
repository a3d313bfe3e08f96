# Selection logic. It uses `builtins` alone, so its tests need no nixpkgs.
rec {
  inherit (fromTOML (builtins.readFile ../../src/vllm_gfx_hardware/targets.toml)) targets;
  gpuTargets = builtins.filter (name: targets.${name}.family != "cpu") (builtins.attrNames targets);
  pins = fromTOML (builtins.readFile ../../pkgs/pins.toml);

  normalizeTargets = import ./normalizeTargets.nix { inherit targets; };
  selectPatches = import ./selectPatches.nix { inherit gpuTargets; };
  kernelPatches = import ./kernelPatches.nix;
  selectWheels = import ./selectWheels.nix;
  wheelAddress = import ./wheelAddress.nix;
  requireVersion = import ./requireVersion.nix;
}
