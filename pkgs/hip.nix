# The HIP compiler and its flags, as the two variables that CMake reads. Every recipe that compiles HIP uses these.
#
# nixpkgs does not wrap this compiler, so it sees none of a recipe's inputs, and clr has only HIP's own headers.
{ lib, rocmPackages }:
let
  inherit (rocmPackages) clr;

  # torch's headers include these.
  libraries = [
    "hipblas"
    "hipblas-common"
    "hipblaslt"
    "hipcub"
    "hipsolver"
    "hipsparse"
    "rocblas"
    "rocprim"
    "rocthrust"
  ];
in
{
  HIPCXX = "${clr}/llvm/bin/clang++";
  HIPFLAGS = toString (
    [
      "--rocm-path=${clr}"
      "--rocm-device-lib-path=${rocmPackages.rocm-device-libs}/amdgcn/bitcode"
    ]
    ++ map (name: "-isystem ${lib.getInclude rocmPackages.${name}}/include") libraries
  );
}
