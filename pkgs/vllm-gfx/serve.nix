{
  lib,
  mkApp,
  launcher,
  targets,
}:
mkApp {
  name = "vllm-gfx-serve";
  description = "Serve a model on ${lib.concatStringsSep ", " targets}";
  command = "${lib.getExe launcher} serve";
}
