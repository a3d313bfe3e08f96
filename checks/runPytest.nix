# A check that runs some of the tests that scripts/test runs, with nixpkgs' ROCm compiler. Its output holds
# their results as JUnit XML.
{
  lib,
  runCommand,
  linkFarm,
  bash,
  cmake,
  gitMinimal,
  procps,
  checkEnvironment,
  fetchPinned,
  gfx,
  pkgs,
}:
{
  name,
  arguments,
  files ? [ ], # Needed besides the sources, the recipes and the checks.
}:
let
  inherit (pkgs) rocmPackages;

  tree = lib.fileset.toSource {
    root = ../.;
    fileset = lib.fileset.unions (
      [
        ../conftest.py
        ../dev
        ../kernels
        ../pkgs
        ../pyproject.toml
        ../scripts
        ../src
        ../tests
      ]
      ++ files
    );
  };

  downloads = linkFarm "sdists" (
    map
      (pin: {
        name = gfx.pins.${pin}.file;
        path = fetchPinned pin;
      })
      [
        "flash-attn"
        "vllm"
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
runCommand name
  {
    nativeBuildInputs = [
      checkEnvironment
      bash
      cmake
      gitMinimal
      procps
    ];
    env = {
      VLLM_GFX_DOWNLOADS = "${downloads}";
      VLLM_GFX_LLVM_BIN = "${rocmPackages.clr}/llvm/bin";
      VLLM_GFX_LLVM_LIB = "${lib.getLib rocmPackages.llvm.llvm}/lib";
      VLLM_GFX_HIP_FLAGS = toString (map (package: "-isystem ${lib.getInclude package}/include") headers);
      ROCM_PATH = "${rocmPackages.clr}";
      HIP_DEVICE_LIB_PATH = "${rocmPackages.rocm-device-libs}/amdgcn/bitcode";
      VLLM_NO_USAGE_STATS = "1";
    };
  }
  ''
    export HOME=$NIX_BUILD_TOP
    unset SSL_CERT_FILE # stdenv names a file that is not there, and httpx opens it even for plain HTTP.
    cp -r ${tree} tree
    chmod -R u+w tree
    cd tree
    patchShebangs --build scripts
    PYTHONPATH=$PWD:$PWD/src:$PWD/kernels \
      pytest -m 'not network' --junitxml=$out/results.xml ${lib.escapeShellArgs arguments}
  ''
