# Triton 3.8, the only release that compiles for both gfx906 and gfx1030, and what is written in it.
final: _prev:
let
  inherit (final) callPackage;
  inherit (final.pkgs) lib;
  fromNixpkgs = final.platform.python3Packages.triton;
in
{
  # It downloads as it is evaluated, so nothing but a Triton from source may refer to it.
  fetchCommit =
    pin:
    builtins.fetchGit {
      inherit (pin) url rev;
      shallow = true;
    };

  tritonLlvm = callPackage ../pkgs/triton/llvm.nix { };
  tritonBuild = callPackage (../pkgs/triton + "/${final.tritonFrom}.nix") { };
  triton = callPackage ../pkgs/triton { };

  # vLLM knows the API of 3.8's triton_kernels and of the copy in its own wheel, but not of 3.7's.
  triton-kernels =
    if lib.versions.majorMinor fromNixpkgs.version == "3.8" then
      "${fromNixpkgs.src}/python/triton_kernels/triton_kernels"
    else
      callPackage ../pkgs/triton/kernels.nix { };

  flash-attn = callPackage ../pkgs/flash-attn { };
}
