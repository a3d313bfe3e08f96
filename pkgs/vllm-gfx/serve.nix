{
  lib,
  writeShellScriptBin,
  launcher,
  targets,
}:
lib.addMetaAttrs { description = "Serve a model on ${lib.concatStringsSep ", " targets}"; } (
  writeShellScriptBin "vllm-gfx-serve" ''exec ${lib.getExe launcher} serve "$@"''
)
