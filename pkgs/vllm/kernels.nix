# vLLM's compiled extensions. CMake is called as setup.py calls it, but apart from the Python package, so
# that neither a Python-only patch nor the wheel lock recompiles them.
{
  lib,
  cmake,
  ninja,
  pkg-config,
  which,
  libdrm,
  numactl,
  onednn,
  gfx,
  onGpu,
  patchSource,
  patches,
  python,
  rocmPackages,
  targets,
  torch,
  triton-kernels,
}:
let
  inherit (torch) stdenv;

  # The HIP compiler's own path does not have these.
  includes = lib.concatMapStringsSep " " (package: "-isystem ${lib.getInclude package}/include") [
    rocmPackages.hipcub
    rocmPackages.rocprim
    rocmPackages.rocthrust
  ];

  rocm = {
    device = "rocm";
    tools = [ rocmPackages.hipcc ];
    # torch.cxxdev brings every ROCm library that torch's CMake files look for. clr has the set-up hook.
    libraries = [
      rocmPackages.clr
      libdrm
    ];
    flags = [ "-DROCM_PATH=${rocmPackages.clr}" ];
    env = {
      PYTORCH_ROCM_ARCH = lib.concatStringsSep ";" targets;
      ROCM_PATH = "${rocmPackages.clr}";
      HIPFLAGS = includes;
      CXXFLAGS = includes;
      TRITON_KERNELS_SRC_DIR = "${triton-kernels}"; # Otherwise CMake clones Triton.
    };
  };

  cpu = {
    device = "cpu";
    tools = [ ];
    libraries = [
      numactl
      (lib.getLib stdenv.cc.cc) # CMake looks for libgomp by name.
    ];
    flags = [ ];
    env.FETCHCONTENT_SOURCE_DIR_ONEDNN = "${onednn.src}"; # Otherwise CMake clones oneDNN.
  };

  build = if onGpu then rocm else cpu;
  components = (lib.importTOML ./components.toml).${build.device};
in
stdenv.mkDerivation {
  pname = "vllm-kernels-${lib.concatStringsSep "-" targets}";
  inherit (gfx.pins.vllm) version;
  src = patchSource (gfx.kernelPatches patches);

  nativeBuildInputs = [
    cmake
    ninja
    pkg-config
    python
    which
  ]
  ++ build.tools;

  # Python's set-up hook puts torch, and what it propagates, on PYTHONPATH.
  buildInputs = build.libraries ++ [
    torch
    torch.cxxdev
    python.pkgs.setuptools
  ];

  inherit (build) env;

  configurePhase = ''
    export HOME=$NIX_BUILD_TOP
    cmake -S . -B build -G Ninja \
      -DCMAKE_BUILD_TYPE=Release \
      -DCMAKE_INSTALL_RPATH_USE_LINK_PATH=ON \
      -DFETCHCONTENT_BASE_DIR="$PWD/.deps" \
      -DVLLM_PYTHON_EXECUTABLE=${python.interpreter} \
      -DVLLM_TARGET_DEVICE=${build.device} \
      ${toString build.flags}
  '';

  buildPhase = ''
    cmake --build build -j "$(bash ${./jobs.sh} "$NIX_BUILD_CORES" /proc/meminfo)" --target ${toString components}
  '';

  installPhase = ''
    for component in ${toString components}; do
      cmake --install build --prefix $out --component $component
    done
  '';

  meta.license = lib.licenses.asl20;
}
