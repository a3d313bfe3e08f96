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
  loads = [ [ "vllm_gfx.commands.*" ] ];
  programs = lib.optional (engine != null) engine;
  variables = lib.optionalAttrs (engine != null) engine.identity;
  postBuild = ''
    completion() { _VLLM_GFX_COMPLETE=$1_source $out/bin/vllm-gfx | install -Dm444 /dev/stdin $out/share/$2; }
    completion bash bash-completion/completions/vllm-gfx
    completion fish fish/vendor_completions.d/vllm-gfx.fish
    completion zsh zsh/site-functions/_vllm-gfx
  '';
  meta = {
    description = "Launch and check vLLM on AMD GPUs";
    license = lib.licenses.asl20;
    mainProgram = "vllm-gfx";
  };
}
