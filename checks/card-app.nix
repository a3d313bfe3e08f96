# `nix run .#check-<target>`: the kernel tests and the smoke test, on the card.
{
  lib,
  mkApp,
  launcher,
  smokeModel,
  source,
  targets,
  testEnvironment,
}:
let
  suite = lib.fileset.toSource {
    root = ./.;
    fileset = lib.fileset.difference ./card ./card/nvidia.py; # That one is scripts/nvidia's, and needs the harness.
  };
  # Where the build has several, the caller names one.
  target = lib.optionalString (lib.length targets == 1) "--target ${lib.head targets}";
in
mkApp {
  name = "vllm-gfx-check";
  description = "Test the kernels and a server on a ${lib.concatStringsSep " or " targets} card";
  setup = "export PYTHONPATH=${suite} PATH=${
    lib.makeBinPath [
      launcher
      testEnvironment
    ]
  }:$PATH";
  command = "python -P -m card ${target} --source ${source} --model ${smokeModel}";
  loads = [ "card.*" ];
}
