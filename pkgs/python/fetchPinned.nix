# The file that pkgs/pins.toml gives for a name.
{
  lib,
  fetchPypi,
  gfx,
}:
name:
let
  inherit (gfx.pins.${name}) file version sha256;
  sdist = {
    inherit version;
    pname = lib.removeSuffix "-${version}.tar.gz" file;
  };
in
fetchPypi ((if lib.hasSuffix ".whl" file then gfx.wheelAddress file else sdist) // { inherit sha256; })
