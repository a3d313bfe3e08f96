# vLLM's compiled extensions for ROCm. CMake is called as setup.py calls it, but apart from the Python package, so
# that neither a Python-only patch nor the wheel lock recompiles them.
{
  lib,
  cmake,
  ninja,
  pkg-config,
  which,
  libdrm,
  hip,
  keepObjects,
  kernelSource,
  python,
  rocmPackages,
  targets,
  torch,
  triton-kernels,
}:
let
  inherit (lib.importTOML ./cmake.toml) components definitions environment optional;

  values = {
    "@build@" = "$PWD/build";
    "@python@" = python.interpreter;
    "@rocm@" = "${rocmPackages.clr}";
    "@targets@" = lib.concatStringsSep ";" targets;
    "@triton_kernels@" = "${triton-kernels}";
  };
  filled = lib.mapAttrs (_: lib.replaceStrings (lib.attrNames values) (lib.attrValues values));
in
torch.stdenv.mkDerivation (keepObjects {
  name = "vllm-kernels-${lib.concatStringsSep "-" targets}";
  src = kernelSource;

  nativeBuildInputs = [
    cmake
    ninja
    pkg-config
    python
    rocmPackages.hipcc
    which
  ];

  # torch.cxxdev brings every ROCm library that torch's CMake files look for, and clr has the set-up hook. Python's
  # set-up hook puts torch, and what it propagates, on PYTHONPATH.
  buildInputs = [
    rocmPackages.clr
    libdrm
    torch
    torch.cxxdev
    python.pkgs.setuptools
  ];

  env = filled environment // hip;

  configurePhase = ''
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_HIP_COMPILER_LAUNCHER=ccache
    cmake -S . -B build -G Ninja ${toString (lib.mapAttrsToList (name: value: ''"-D${name}=${value}"'') (filled definitions))}
  '';

  buildPhase = ''
    cmake --build build -j "$(bash ${./jobs.sh} "$NIX_BUILD_CORES" /proc/meminfo)" --target ${toString components}
  '';

  installPhase = ''
    for component in ${toString components}; do
      cmake --install build --prefix $out --component $component
    done
  '';

  passthru.modules = map (name: "vllm.${name}") (lib.subtractLists optional components) ++ [ "vllm._C?" ];
  meta.license = lib.licenses.asl20;
})
