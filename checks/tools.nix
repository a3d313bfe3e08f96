# What the tests need besides Python, for the checks and for the contributors' shell.
{
  linkFarm,
  bash,
  cmake,
  gitMinimal,
  procps,
  checkEnvironment,
  fetchPinned,
  gfx,
  mkEnvironment,
  pkgs,
  torch,
  torchaudio,
  torchvision,
  triton-kernels,
  wheels,
}:
let
  downloads = linkFarm "sdists" (
    map
      (pin: {
        name = gfx.pins.${pin}.file;
        path = fetchPinned pin;
      })
      [
        "flash-attn"
        "vllm"
        "vllm-gguf-plugin"
      ]
  );

  venv = environment: "${environment}/libexec/venv";
  venvOf =
    name: layers:
    venv (mkEnvironment {
      name = "vllm-gfx-${name}";
      inherit layers;
      commands = [ ];
      loads = [ ];
    });
  base = [
    wheels.engine
    wheels.tool
    wheels.build
    torch
  ];

  # Each takes the place of the set-up step of that name in dev/setup, which would download it.
  steps = {
    inherit torch;
    dependencies = venvOf "dependencies" base;
    media = venvOf "media" [
      torchaudio
      torchvision
    ];
    tests = venv checkEnvironment;
    triton-kernels = linkFarm "vendored" { "vllm/third_party/triton_kernels" = triton-kernels; };
  };
in
{
  programs = [
    bash
    cmake
    gitMinimal
    procps
  ];
  variables = import ../pkgs/hip.nix { inherit (pkgs) lib rocmPackages; } // {
    VLLM_GFX_DOWNLOADS = "${downloads}";
    VLLM_GFX_PROVIDED = "${linkFarm "vllm-gfx-steps" steps}";
    VLLM_NO_USAGE_STATS = "1";
  };
  stepsWithBench = linkFarm "vllm-gfx-steps" (steps // { bench = venvOf "bench" (base ++ [ wheels.bench ]); });
}
