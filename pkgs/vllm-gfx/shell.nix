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
  shellHook = ''
    export VLLM_NO_USAGE_STATS=''${VLLM_NO_USAGE_STATS:-1} RAY_USAGE_STATS_ENABLED=''${RAY_USAGE_STATS_ENABLED:-0}
  '';
}
