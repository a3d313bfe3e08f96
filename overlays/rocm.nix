# The platform: Python, ROCm, and torch with its companions, all from one package set.
final: _prev:
let
  inherit (final) pkgs gfx;
  inherit (pkgs) lib;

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

  # nixpkgs has had this pair, which does not compile: see its issue 560210.
  torchLacksAotriton =
    final.onGpu
    && lib.versionAtLeast python3Packages.torch.version "2.13"
    && lib.versionOlder (final.platform.rocmPackages.aotriton.version or "0.12") "0.12";
  aotritonAdvice = ''
    vllm-gfx: this nixpkgs has torch ${python3Packages.torch.version} and an AOTriton below 0.12. Such a torch may be in
    no cache, and fail after hours. Try `nix flake update nixpkgs`, or a revision with torch 2.12.'';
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
  } (lib.warnIf torchLacksAotriton aotritonAdvice python3Packages.torch);

  inherit (python3Packages) torchvision torchaudio amdsmi;

  aiter = if final.anyTarget "aiter" then import ../pkgs/aiter python3Packages.amd-aiter else null;
}
