# The platform: Python, ROCm, and torch with its companions, all from one package set.
final: _prev:
let
  inherit (final) pkgs gfx;

  # What the public cache has built. Nothing in it may be overridden.
  cached = if pkgs.config.rocmSupport or false then pkgs else pkgs.pkgsRocm;

  # Narrowing clr narrows every library in the scope, torch, and what depends on torch.
  narrowed = cached.extend (
    _: nixpkgs: {
      rocmPackages = nixpkgs.rocmPackages.overrideScope (
        _: rocm: {
          clr = rocm.clr.override { localGpuTargets = final.targets; };
          miopen = rocm.miopen.override { withComposableKernel = final.anyTarget "composable_kernel"; };
        }
      );
    }
  );

  inherit (final.platform) python3Packages;
in
{
  platform =
    if !final.onGpu then
      pkgs
    else if final.profile == "cached" then
      cached
    else
      narrowed;

  python = final.platform.python3;

  rocmPackages = builtins.seq (gfx.requireVersion {
    name = "ROCm";
    from = "7.2";
    below = "8";
  } final.platform.rocmPackages.clr) final.platform.rocmPackages;

  # vLLM's extensions use the stable ABI of torch 2.11.
  torch = gfx.requireVersion {
    name = "torch";
    from = "2.11";
    below = "3";
  } python3Packages.torch;

  inherit (python3Packages) torchvision torchaudio amdsmi;

  aiter = if final.anyTarget "aiter" then python3Packages.amd-aiter else null;
}
