# The compiled half of kernels/. It needs torch and ROCm, and nothing of vLLM's. It is empty where no target uses it.
{
  lib,
  stdenvNoCC,
  hip,
  keepObjects,
  python,
  rocmPackages,
  sources,
  targets,
  torch,
  wheels,
}:
let
  layers = lib.makeSearchPath python.sitePackages [
    torch
    wheels.engine
  ];
in
stdenvNoCC.mkDerivation (keepObjects {
  name = "vllm-gfx-extension-${lib.concatStringsSep "-" targets}";
  src = sources [
    ../../kernels/vllm_gfx_kernels
    ../../src/vllm_gfx_hardware
  ];
  env = hip;

  buildPhase = ''
    export PYTHONPATH=$PWD/kernels:$PWD/src:${layers}
    mkdir $out
    ${python.interpreter} -m vllm_gfx_kernels.build ${lib.concatStringsSep "," targets} $out \
      ccache $HIPCXX $HIPFLAGS -Wl,-rpath,${rocmPackages.clr}/lib
  '';

  installPhase = ''
    for library in $(find $out -name '*.so'); do
      ${python.interpreter} -c 'import sys, torch; torch.ops.load_library(sys.argv[1])' $library
    done
  '';
  dontFixup = true;
})
