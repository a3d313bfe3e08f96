# The compiled half of kernels/. It needs torch and ROCm, and nothing of vLLM's. It is empty where no target uses it.
{
  lib,
  runCommand,
  python,
  rocmPackages,
  sources,
  targets,
  torch,
  wheels,
}:
let
  inherit (rocmPackages) clr;
  tree = sources [
    ../../kernels/vllm_gfx_kernels
    ../../src/vllm_gfx_hardware
  ];
  layers = lib.makeSearchPath python.sitePackages [
    torch
    wheels.engine
  ];
in
runCommand "vllm-gfx-extension-${lib.concatStringsSep "-" targets}" { } ''
  export HOME=$NIX_BUILD_TOP PYTHONPATH=${tree}/kernels:${tree}/src:${layers}
  mkdir $out
  ${python.interpreter} -m vllm_gfx_kernels.build ${lib.concatStringsSep "," targets} $out \
    ${clr}/llvm/bin/clang++ --rocm-path=${clr} --rocm-device-lib-path=${rocmPackages.rocm-device-libs}/amdgcn/bitcode \
    -Wl,-rpath,${clr}/lib
  for library in $(find $out -name '*.so'); do
    ${python.interpreter} -c 'import sys, torch; torch.ops.load_library(sys.argv[1])' $library
  done
''
