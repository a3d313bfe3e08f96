# vLLM, the environment that it runs in, and the commands around it.
final: _prev:
let
  inherit (final) callPackage;
in
{
  fetchPinned = callPackage ../pkgs/python/fetchPinned.nix { };
  fetchWheel = callPackage ../pkgs/python/fetchWheel.nix { };
  sources = callPackage ../pkgs/python/sources.nix { };
  mkLayer = callPackage ../pkgs/python/mkLayer.nix { };
  mkEnvironment = callPackage ../pkgs/python/mkEnvironment.nix { };
  mkApp = callPackage ../pkgs/python/mkApp.nix { };
  buildLayer = callPackage ../pkgs/python/buildLayer.nix { };
  installWheels = callPackage ../pkgs/wheels/install.nix { };
  wheels = import ../pkgs/wheels { inherit (final) gfx installWheels python; };

  keepObjects = callPackage ../pkgs/hack/keepObjects.nix { };
  kernels = callPackage (if final.onGpu then ../pkgs/vllm/kernels.nix else ../pkgs/vllm/cpu) { };
  vllm = callPackage ../pkgs/vllm { };
  gfxExtension = callPackage ../pkgs/kernels/extension.nix { };
  gfxKernels = callPackage ../pkgs/kernels { };
  ggufExtension = callPackage ../pkgs/gguf { };
  manifest = callPackage ../pkgs/vllm/manifest.nix { };
  runtime = callPackage ../pkgs/vllm/runtime.nix { };
  package = callPackage ../pkgs/vllm/environment.nix { };
  testEnvironment = final.package.override { withTests = true; };

  toolLayer = callPackage ../pkgs/vllm-gfx/layer.nix { };
  tool = callPackage ../pkgs/vllm-gfx { };
  launcher = final.tool.override { engine = final.package; };
  serve = callPackage ../pkgs/vllm-gfx/serve.nix { };
  preflight = callPackage ../pkgs/vllm-gfx/preflight.nix { };
  shell = callPackage ../pkgs/vllm-gfx/shell.nix { };
  benchShell = final.shell.override {
    testEnvironment = final.testEnvironment.override { extraGroups = final.extraGroups ++ [ "bench" ]; };
  };
  hackShell = callPackage ../pkgs/hack { };
  image = callPackage ../nix/image.nix { };
  service = callPackage ../nix/service.nix { };

  smokeModel = callPackage ../pkgs/models/qwen3-0.6b.nix { };
  check = callPackage ../checks/card-app.nix { };
  cardCheck = callPackage ../checks/card.nix { };
}
