# Where vLLM's source comes from: the pinned sdist, or the user's own.
#
# whole, compiled  all of it, and what the compiled extensions need of it
# version          its `version` attribute, or else the pinned release's with a mark of this source
# identity         what the manifest says of it
{
  lib,
  fetchPinned,
  gfx,
  vllmSrc,
}:
let
  isFolder = gfx.isReadable vllmSrc && builtins.pathExists (toString vllmSrc + "/.");
  part =
    isLeftOut:
    if isFolder then
      builtins.path {
        name = "vllm-source";
        path = vllmSrc.outPath or vllmSrc;
        filter = path: _: !isBuilt (baseNameOf path) && !(dirOf path == toString vllmSrc && isLeftOut (baseNameOf path));
      }
    else
      vllmSrc;
  # What a checkout holds after work in it.
  isBuilt = name: builtins.match "[.]git|[.]venv|[.]deps|__pycache__|.*[.]so" name != null;

  whole = part (name: name == "build");
  digest = builtins.substring 0 12 (builtins.unsafeDiscardStringContext (baseNameOf "${whole}"));
in
if vllmSrc == null then
  rec {
    whole = fetchPinned "vllm";
    compiled = whole;
    inherit (gfx.pins.vllm) version;
    identity = null;
  }
else
  {
    inherit whole;
    compiled = part (name: name == "build" || builtins.match gfx.uncompiled name != null);
    version = vllmSrc.version or "${gfx.pins.vllm.version}+src.${digest}";
    identity = {
      inherit digest;
    }
    // lib.optionalAttrs (vllmSrc.rev or null != null) { inherit (vllmSrc) rev; };
  }
