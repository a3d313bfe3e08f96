# The vllm-gfx command, by itself or bound to the engine that it launches.
{
  lib,
  mkEnvironment,
  toolLayer,
  wheels,
  engine ? null,
}:
mkEnvironment {
  inherit (toolLayer) name;
  layers = [
    toolLayer
    wheels.tool
  ];
  commands = [ "vllm-gfx" ];
  programs = lib.optional (engine != null) engine;
  variables = lib.optionalAttrs (engine != null) { VLLM_GFX_MANIFEST = "${engine.manifest}"; };
  meta = {
    description = "Launch and check vLLM on AMD GPUs";
    license = lib.licenses.asl20;
    mainProgram = "vllm-gfx";
  };
}
