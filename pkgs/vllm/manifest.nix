# What a build holds. The launcher and the reports read it.
{
  lib,
  writeText,
  aiter,
  cpu,
  flash-attn,
  gfx,
  onGpu,
  patches,
  profile,
  python,
  rocmPackages,
  targets,
  torch,
  triton,
  tritonFrom,
  wheels,
}:
let
  content = {
    format = 1;
    targets = lib.optional (cpu != null) "cpu" ++ targets;
    inherit profile;

    versions = {
      vllm = gfx.pins.vllm.version;
      python = python.version;
      torch = torch.version;
    }
    // lib.optionalAttrs onGpu {
      rocm = rocmPackages.clr.version;
      triton = triton.version;
      flash-attn = flash-attn.version;
    }
    // lib.optionalAttrs (aiter != null) {
      aiter = aiter.version;
      inherit (wheels.aiter.versions) flydsl;
    };

    patches = map (patch: {
      inherit (patch) name;
      sha256 = if builtins.isPath patch.diff then builtins.hashFile "sha256" patch.diff else null;
    }) patches;
  }
  // lib.optionalAttrs onGpu { triton_from = tritonFrom; };
in
writeText "vllm-gfx-manifest.json" (builtins.toJSON content) // { inherit content; }
