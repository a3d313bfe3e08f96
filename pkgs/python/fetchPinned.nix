# The file that pkgs/pins.toml gives for a name.
{
  lib,
  fetchPypi,
  fetchWheel,
  gfx,
}:
name:
let
  pin = gfx.pins.${name};
in
if lib.hasSuffix ".whl" pin.file then
  fetchWheel pin
else
  fetchPypi {
    inherit (pin) version sha256;
    pname = lib.removeSuffix "-${pin.version}.tar.gz" pin.file;
  }
