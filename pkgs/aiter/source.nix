# AITER's source: the user's, or else the one that `nix run .#update -- --aiter` has pinned, or else null.
{
  lib,
  aiterSrc,
  gfx,
  wheels,
}:
let
  pin = gfx.pins.aiter;
  # dev/upgrade/aiter.py took the hash from the same call.
  pinned =
    builtins.fetchGit {
      inherit (pin) url rev narHash;
      ref = "refs/tags/v${pin.version}";
      shallow = true;
      submodules = true;
    }
    // {
      inherit (pin) version;
    };

  setup = "${aiterSrc}/setup.py";
  text = if gfx.isReadable aiterSrc && builtins.pathExists setup then builtins.readFile setup else "";
  wanted = lib.concatLists (lib.filter lib.isList (builtins.split "flydsl==([0-9a-z.]+)" text));
  locked = wheels.aiter.versions.flydsl;
  mismatch = "vllm-gfx: aiterSrc asks for FlyDSL ${lib.head wanted}, and the wheel lock has ${locked}.";
in
if aiterSrc != null then
  lib.warnIf (lib.any (version: version != locked) wanted) mismatch aiterSrc
else if gfx.pins ? aiter then
  pinned
else
  null
