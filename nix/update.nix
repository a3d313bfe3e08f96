# `nix run .#update`: scripts/update, which changes the checkout in the current directory.
{
  lib,
  mkApp,
  gitMinimal,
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
      ../dev
      ../pkgs
      ../scripts
      ../src
    ];
  };
  programs = [
    gitMinimal
    gnupatch
    gnutar
    gzip
    python
  ];
in
mkApp {
  name = "vllm-gfx-update";
  description = "Move this checkout to another vLLM release, or pin its AITER";
  setup = ''
    export PATH=${lib.makeBinPath programs}:$PATH PYTHONPATH=${tree}:${tree}/src:${wheels.build}/${python.sitePackages}
    export VLLM_GFX_BOOTSTRAP=${wheels.bootstrap} VLLM_GFX_MANIFEST=${manifest}
  '';
  loads = [ "dev.upgrade.*" ];
  command = "${python.interpreter} ${tree}/scripts/update";
}
