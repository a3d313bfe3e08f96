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
  # Where the build has several, the caller names one.
  target = lib.optionalString (lib.length targets == 1) "--target ${lib.head targets}";
in
mkApp {
  name = "vllm-gfx-check";
  description = "Test the kernels and a server on a ${lib.concatStringsSep " or " targets} card";
  setup = "export PATH=${
    lib.makeBinPath [
      launcher
      testEnvironment
    ]
  }:$PATH";
  command = "python -P -m vllm_gfx_card ${target} --source ${source} --model ${smokeModel}";
  loads = [ "vllm_gfx_card.*" ];
}
