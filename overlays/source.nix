# vLLM's source and its patches.
final: _prev:
let
  inherit (final) callPackage gfx;
  inherit (final.pkgs) lib;

  isKept =
    assert lib.all (name: lib.assertOneOf "vllm-gfx: each of withoutPatches" name gfx.patchNames) final.withoutPatches;
    patch: !lib.elem patch.name final.withoutPatches;
  extra = diff: {
    inherit diff;
    name = builtins.unsafeDiscardStringContext (diff.name or (baseNameOf diff));
  };
  # One that a derivation fetches or writes is taken as `git diff` makes it, and as changing the kernels.
  read =
    patch:
    let
      text = if gfx.isReadable patch.diff then builtins.readFile patch.diff else null;
    in
    patch
    // gfx.readDiff (toString text)
    // {
      sha256 = if text == null then null else builtins.hashString "sha256" text;
    };

  patches = map read (lib.filter isKept (gfx.selectPatches { inherit (final) targets; }) ++ map extra final.extraPatches);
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
