# vLLM's source and its patches.
final: _prev:
let
  inherit (final) callPackage gfx;
  inherit (final.pkgs) lib;

  chosen =
    assert lib.all (name: lib.assertOneOf "vllm-gfx: each of withoutPatches" name gfx.patchNames) final.withoutPatches;
    gfx.selectPatches {
      inherit (final) targets;
      without = final.withoutPatches;
      extra = final.extraPatches;
    };
  # One that a derivation brings, as fetchpatch does, is built in order to read it. That may save hours of compiling.
  read =
    patch:
    let
      text = builtins.readFile patch.diff;
    in
    patch // gfx.readDiff text // { sha256 = builtins.hashString "sha256" text; };

  patches = map read chosen;
  given = callPackage ../pkgs/vllm/origin.nix { };
  source = final.patchSource {
    name = "vllm-${given.version}-source";
    src = given.whole;
    inherit (final) patches;
  };
  # A `source` that overrideScope has put in place of ours is built as it is.
  isReplaced = toString final.source != toString source;
in
{
  inherit patches source;
  patchSource = callPackage ../pkgs/vllm/source.nix { };

  origin = (if isReplaced then callPackage ../pkgs/vllm/origin.nix { vllmSrc = final.source; } else given) // {
    patches = lib.optionals (!isReplaced) final.patches;
  };

  kernelSource = final.patchSource {
    name = "vllm-kernel-source";
    src = final.origin.compiled;
    patches = lib.filter (patch: patch.compiles) final.origin.patches;
    onlyCompiled = true;
  };
}
