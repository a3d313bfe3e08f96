# The kernels of vllm-gguf-plugin, as a layer with the one module `_C_gguf`. It needs torch and ROCm, and nothing of vLLM's.
{
  lib,
  runCommand,
  fetchPinned,
  hip,
  python,
  rocmPackages,
  targets,
  torch,
  wheels,
}:
let
  patches = lib.filter (lib.hasSuffix ".patch") (lib.filesystem.listFilesRecursive ./.);
  layers = lib.makeSearchPath python.sitePackages [
    torch
    wheels.engine
  ];
in
runCommand "vllm-gguf-extension-${lib.concatStringsSep "-" targets}" { env = hip; } ''
  export HOME=$NIX_BUILD_TOP PYTHONPATH=${layers}
  site=$out/${python.sitePackages}
  mkdir -p source $site
  cd source
  tar -xf ${fetchPinned "vllm-gguf-plugin"} --strip-components=1
  cat ${lib.concatMapStringsSep " " (patch: "${patch}") patches} | patch -p1 --fuzz=0
  ${python.interpreter} ${./build.py} vllm_gguf_plugin/csrc ${lib.concatStringsSep "," targets} $site \
    $HIPCXX $HIPFLAGS -Wl,-rpath,${rocmPackages.clr}/lib
  cd $site
  ${python.interpreter} -B -c 'import torch, _C_gguf; torch.ops._C_gguf.ggml_mul_mat_a8'
''
