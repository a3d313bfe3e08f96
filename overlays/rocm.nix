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

  # The recipes were evaluated with the first, and the tests run on the second.
  checked = [
    "2.12"
    "2.13"
  ];
  inherit (python3Packages.torch) version;
  unchecked = ''
    vllm-gfx was checked with torch ${lib.concatStringsSep " and " checked}, and this nixpkgs has ${version}, which may
    be in no cache and fail to compile after hours. Use the nixpkgs that vllm-gfx locks, or first run
    `nix run .#preflight-<target>` to see whether this torch would be compiled.'';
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

  # vLLM compiles models with an argument that torch has from 2.12.
  torch = gfx.requireVersion {
    name = "torch";
    from = "2.12";
    below = "3";
  } (lib.warnIf (!lib.elem (lib.versions.majorMinor version) checked) unchecked python3Packages.torch);

  inherit (python3Packages) torchvision amdsmi;
  torchaudio = final.callPackage ../pkgs/torchaudio.nix { };

  hip = import ../pkgs/hip.nix {
    inherit lib;
    inherit (final) rocmPackages;
  };

  aiter =
    let
      src = import ../pkgs/aiter/source.nix {
        inherit lib gfx;
        inherit (final) aiterSrc wheels;
      };
    in
    if final.anyTarget "aiter" && src != null then
      import ../pkgs/aiter {
        inherit src;
        aiter = python3Packages.amd-aiter;
      }
    else
      null;
}
