# What scripts/env gives without Nix: the engine's dependencies, Triton, FlyDSL, pytest and the linters, on
# the CPU build of torch and with no vLLM.
{
  mkEnvironment,
  runtime,
  torch,
  torchvision,
  triton,
  wheels,
}:
mkEnvironment {
  name = "vllm-gfx-checks";
  inherit (runtime) programs variables;
  layers = [
    wheels.engine
    torch
    torchvision
    triton
    wheels.rocm
    wheels.aiter
    wheels.build
    wheels.tool
    wheels.test
    wheels.lint
  ];
  commands = [
    "python"
    "python3" # The scripts' first lines name it.
    "pytest"
  ];
  loads = [
    [
      "triton"
      "torch"
      "pytest"
    ]
  ];
}
