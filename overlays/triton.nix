# Triton 3.8, the only release that compiles for both gfx906 and gfx1030, and what is written in it.
final: _prev:
let
  inherit (final.pkgs) lib;
  fromNixpkgs = final.platform.python3Packages.triton;
  nixpkgsHasIt = lib.versions.majorMinor fromNixpkgs.version == "3.8";
in
{
  tritonFrom = if final.profile == "source" && nixpkgsHasIt then "source" else "wheel";

  triton = if final.tritonFrom == "source" then fromNixpkgs else final.callPackage ../pkgs/triton { };

  # vLLM knows the API of 3.8's triton_kernels and of the copy in its own wheel, but not of 3.7's.
  triton-kernels =
    if nixpkgsHasIt then
      "${fromNixpkgs.src}/python/triton_kernels/triton_kernels"
    else
      final.callPackage ../pkgs/triton/kernels.nix { };

  flash-attn = final.callPackage ../pkgs/flash-attn { };
}
