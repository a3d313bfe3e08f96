# What a build holds. The launcher and the reports read it.
{
  lib,
  writeText,
  aiter,
  anyTarget,
  cpu,
  flash-attn,
  gfx,
  onGpu,
  origin,
  profile,
  python,
  rocmPackages,
  targets,
  torch,
  triton,
  tritonFrom,
  tritonPatches,
  wheels,
}:
let
  content = {
    format = 1;
    targets = lib.optional (cpu != null) "cpu" ++ targets;
    inherit profile;

    versions = {
      vllm = origin.version;
      python = python.version;
      torch = torch.version;
    }
    // lib.optionalAttrs onGpu {
      rocm = rocmPackages.clr.version;
      triton = triton.version;
      flash-attn = flash-attn.version;
      vllm-gguf-plugin = gfx.pins.vllm-gguf-plugin.version;
    }
    // lib.optionalAttrs (anyTarget "aiter") { inherit (wheels.aiter.versions) flydsl; }
    // lib.optionalAttrs (aiter != null) { aiter = aiter.version; };

    patches = map (patch: { inherit (patch) name sha256 targets; }) origin.patches;
  }
  // lib.optionalAttrs (origin.identity != null) { vllm_source = origin.identity; }
  // lib.optionalAttrs onGpu { triton_from = tritonFrom; }
  // lib.optionalAttrs (onGpu && tritonPatches != [ ]) {
    triton_patches = map (builtins.hashFile "sha256") tritonPatches;
  };
in
writeText "vllm-gfx-manifest.json" (builtins.toJSON content) // { inherit content; }
