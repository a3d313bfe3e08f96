# vllm, python and pytest from the engine's environment, and vllm-gfx.
{
  mkShellNoCC,
  launcher,
  testEnvironment,
}:
mkShellNoCC {
  inherit (testEnvironment) name;
  packages = [
    launcher
    testEnvironment
  ];
}
