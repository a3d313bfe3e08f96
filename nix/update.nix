# `nix run .#update`: scripts/update, which changes the checkout in the current directory.
{
  lib,
  writeShellScriptBin,
  gnupatch,
  gnutar,
  gzip,
  manifest,
  python,
  wheels,
}:
let
  tree = lib.fileset.toSource {
    root = ../.;
    fileset = lib.fileset.unions [
      ../pkgs
      ../scripts
      ../src
    ];
  };
  programs = [
    gnupatch
    gnutar
    gzip
    python
  ];
in
lib.addMetaAttrs { description = "Move this checkout to another vLLM release"; } (
  writeShellScriptBin "vllm-gfx-update" ''
    export PATH=${lib.makeBinPath programs}:$PATH VLLM_GFX_BOOTSTRAP=${wheels.bootstrap} VLLM_GFX_MANIFEST=${manifest}
    exec ${python.interpreter} ${tree}/scripts/update "$@"
  ''
)
