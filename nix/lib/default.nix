# Selection logic. It uses `builtins` alone, so its tests need no nixpkgs.
rec {
  inherit (fromTOML (builtins.readFile ../../src/vllm_gfx_hardware/targets.toml)) targets;
  gpuTargets = builtins.filter (name: targets.${name}.family != "cpu") (builtins.attrNames targets);
  pins = fromTOML (builtins.readFile ../../pkgs/pins.toml);
  patchNames = map (patch: patch.name) (selectPatches { targets = builtins.attrNames targets; });
  # Matches the entries at the top of vLLM's source that its compiled extensions do not depend on.
  uncompiled = "vllm|tests|docs|examples|benchmarks|requirements|docker|[.][a-z].*|.*[.]md";

  words = import ./words.nix;
  normalizeTargets = import ./normalizeTargets.nix { inherit targets words; };
  isFor = import ./isFor.nix { inherit targets gpuTargets words; };
  selectPatches = import ./selectPatches.nix { inherit isFor; };
  readDiff = import ./readDiff.nix { inherit uncompiled; };
  isReadable = import ./isReadable.nix;
  selectExtras = import ./selectExtras.nix;
  selectWheels = import ./selectWheels.nix;
  requireVersion = import ./requireVersion.nix;
}
