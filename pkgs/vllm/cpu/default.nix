# vLLM's CPU extension, by the recipe that scripts/serve also uses.
{
  lib,
  ninja,
  keepObjects,
  kernelSource,
  python,
  sources,
  torch,
}:
let
  recipe = sources [
    ./configure.py
    ./include
  ];
in
torch.stdenv.mkDerivation (keepObjects {
  name = "vllm-kernels-cpu";
  src = kernelSource;
  nativeBuildInputs = [ ninja ];

  configurePhase = ''
    ${python.interpreter} ${recipe}/pkgs/vllm/cpu/configure.py "ccache ''${CXX:-c++}" ${torch}/${python.sitePackages}/torch
  '';

  buildPhase = ''
    ninja -j "$(bash ${../jobs.sh} "$NIX_BUILD_CORES" /proc/meminfo)"
  '';

  # It finds torch's libraries because vLLM imports torch first.
  installPhase = "install -Dt $out/vllm _C_AVX2.abi3.so";

  passthru.modules = [ "vllm._C_AVX2" ];
  meta.license = lib.licenses.asl20;
})
