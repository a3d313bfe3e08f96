# What vLLM, torch.compile, Triton and AITER look for at run time, so that none of it comes from the host.
{
  lib,
  symlinkJoin,
  coreutils,
  gnumake,
  libdrm,
  numactl,
  util-linux,
  which,
  aiter,
  amdsmi,
  onGpu,
  rocmPackages,
  torch,
}:
let
  inherit (rocmPackages) clr;
  inherit (torch.stdenv) cc;

  # AITER compiles its kernels as they are first needed, against these.
  aiterHeaders = [
    "hipblas"
    "hipblas-common"
    "hipblaslt"
    "hipcub"
    "hipfft"
    "hipsolver"
    "hipsparse"
    "rocblas"
    "rocprim"
    "rocsolver"
    "rocsparse"
    "rocthrust"
  ];

  # Stands where /opt/rocm would: its version file, libamd_smi, hipcc, rocminfo, llvm/ and the device libraries.
  rocm = symlinkJoin {
    name = "rocm-${clr.version}";
    paths = [
      clr
      amdsmi
      rocmPackages.rocm-device-libs
    ]
    ++ lib.optionals (aiter != null) (map (name: lib.getInclude rocmPackages.${name}) aiterHeaders);
  };
in
{
  programs = [
    cc
    coreutils
    util-linux # lscpu
    which
  ]
  ++ lib.optional onGpu clr
  ++ lib.optional (aiter != null) gnumake;

  variables = {
    CC = "${cc}/bin/cc";
    CXX = if aiter != null then "${clr}/bin/amdclang++" else "${cc}/bin/c++";
    # These are opened by bare name: libnuma and libamdhip64 by vLLM, libdrm by amdsmi.
    LD_LIBRARY_PATH = lib.makeLibraryPath (
      [ numactl ]
      ++ lib.optionals onGpu [
        clr
        libdrm
      ]
    );
  }
  // lib.optionalAttrs onGpu {
    ROCM_PATH = "${rocm}";
    ROCM_HOME = "${rocm}";
    HIP_PATH = "${clr}";
    HIP_DEVICE_LIB_PATH = "${rocmPackages.rocm-device-libs}/amdgcn/bitcode";
    TRITON_LIBHIP_PATH = "${clr}/lib/libamdhip64.so";
    VLLM_NCCL_SO_PATH = "${rocmPackages.rccl}/lib/librccl.so.1";
  };

  # AITER compiles into its own folder unless told of another, and the store is read-only.
  setup = lib.optionalString (aiter != null) ''
    export AITER_JIT_DIR=''${AITER_JIT_DIR:-''${XDG_CACHE_HOME:-$HOME/.cache}/vllm-gfx/aiter/${baseNameOf aiter}}
  '';
}
