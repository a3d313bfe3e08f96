# `nix develop .#contributing`: the checks' environment and HIP tools, for scripts/serve and scripts/test on any
# Linux. The scripts still build the engine from the checkout, so an edit needs no new shell.
{
  lib,
  linkFarm,
  mkShell,
  actionlint,
  deadnix,
  statix,
  util-linux,
  checkEnvironment,
  checkTools,
  mkEnvironment,
  python,
  torch,
  torchaudio,
  torchvision,
  wheels,
}:
let
  environment =
    name: layers:
    mkEnvironment {
      name = "vllm-gfx-${name}";
      inherit layers;
      commands = [ ];
      loads = [ ];
    };
  base = [
    wheels.engine
    wheels.tool
    wheels.build
    torch
  ];

  # Each takes the place of the set-up step of that name in dev/setup, which would install wheels.
  steps = lib.mapAttrs (_: each: "${each}/libexec/venv") {
    dependencies = environment "dependencies" base;
    media = environment "media" [
      torchaudio
      torchvision
    ];
    bench = environment "bench" (base ++ [ wheels.bench ]);
    tests = checkEnvironment;
  };
in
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
    VLLM_GFX_PROVIDED = "${linkFarm "vllm-gfx-steps" (steps // { inherit torch; })}";
  };
  shellHook = "unset PYTHONPATH"; # Python's set-up hook fills it.
}
