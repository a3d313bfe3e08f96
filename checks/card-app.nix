# `nix run .#check-<target>`: the kernel tests and the smoke test, on the card.
{
  lib,
  sources,
  mkApp,
  launcher,
  smokeModel,
  source,
  targets,
  testEnvironment,
}:
let
  suite = sources [ ../src/vllm_gfx_card ];
  # Where the build has several, the caller names one.
  target = lib.optionalString (lib.length targets == 1) "--target ${lib.head targets}";
in
mkApp {
  name = "vllm-gfx-check";
  description = "Test the kernels and a server on a ${lib.concatStringsSep " or " targets} card";
  setup = "export PYTHONPATH=${suite}/src PATH=${
    lib.makeBinPath [
      launcher
      testEnvironment
    ]
  }:$PATH";
  command = "python -P -m vllm_gfx_card ${target} --source ${source} --model ${smokeModel}";
  loads = [ "vllm_gfx_card.*" ];
}
