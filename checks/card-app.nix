# `nix run .#check-<target>`: the kernel tests and the smoke test, on the card.
{
  lib,
  writeShellScriptBin,
  launcher,
  smokeModel,
  source,
  targets,
  testEnvironment,
}:
let
  suite = lib.fileset.toSource {
    root = ./.;
    fileset = ./card;
  };
  # Where the build has several, the caller names one.
  target = lib.optionalString (lib.length targets == 1) "--target ${lib.head targets}";
in
lib.addMetaAttrs { description = "Test the kernels and a server on a ${lib.concatStringsSep " or " targets} card"; } (
  writeShellScriptBin "vllm-gfx-check" ''
    export PYTHONPATH=${suite} PATH=${
      lib.makeBinPath [
        launcher
        testEnvironment
      ]
    }:$PATH
    exec python -P -m card ${target} --source ${source} --model ${smokeModel} "$@"
  ''
)
