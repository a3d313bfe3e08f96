# `nix develop .#contributing`: the checks' environment and HIP tools, for scripts/serve and scripts/test on any
# Linux. The scripts still build the engine from the checkout, so an edit needs no new shell.
{
  mkShell,
  actionlint,
  deadnix,
  statix,
  util-linux,
  checkTools,
  python,
  wheels,
}:
mkShell {
  name = "vllm-gfx-contributing";
  packages = checkTools.programs ++ [
    actionlint
    deadnix
    python
    statix
    util-linux
  ];
  env = removeAttrs checkTools.variables [ "VLLM_GFX_DOWNLOADS" ] // {
    VLLM_GFX_BOOTSTRAP = "${wheels.bootstrap}";
    VLLM_GFX_PROVIDED = "${checkTools.stepsWithBench}";
  };
  shellHook = "unset PYTHONPATH"; # Python's set-up hook fills it.
}
