# What the tests need besides Python, for the checks and for the contributors' shell.
{
  lib,
  linkFarm,
  bash,
  cmake,
  gitMinimal,
  procps,
  fetchPinned,
  gfx,
  pkgs,
}:
let
  inherit (pkgs) rocmPackages;

  downloads = linkFarm "sdists" (
    map
      (pin: {
        name = gfx.pins.${pin}.file;
        path = fetchPinned pin;
      })
      [
        "flash-attn"
        "vllm"
        "vllm-gguf-plugin"
      ]
  );

  headers = with rocmPackages; [
    hipblas
    hipblas-common
    hipcub
    rocprim
    rocthrust
  ];
in
{
  programs = [
    bash
    cmake
    gitMinimal
    procps
  ];
  variables = {
    VLLM_GFX_DOWNLOADS = "${downloads}";
    VLLM_GFX_LLVM_BIN = "${rocmPackages.clr}/llvm/bin";
    VLLM_GFX_LLVM_LIB = "${lib.getLib rocmPackages.llvm.llvm}/lib";
    VLLM_GFX_HIP_FLAGS = toString (map (package: "-isystem ${lib.getInclude package}/include") headers);
    ROCM_PATH = "${rocmPackages.clr}";
    HIP_DEVICE_LIB_PATH = "${rocmPackages.rocm-device-libs}/amdgcn/bitcode";
    VLLM_NO_USAGE_STATS = "1";
  };
}
