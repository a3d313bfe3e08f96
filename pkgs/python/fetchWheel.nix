# A locked wheel, from its permanent path on the host that nixpkgs' fetchPypi uses. The address that fetchPypi
# would make of the file's name is a redirect, which old uploads lack.
{
  lib,
  fetchPypi,
  fetchurl,
}:
wheel:
let
  guessed = fetchPypi {
    inherit (wheel) sha256 version;
    format = "wheel";
    pname = wheel.file;
  };
  host = lib.head (builtins.match "(https://[^/]+)/.*" (lib.head guessed.urls));
in
fetchurl {
  url = "${host}/packages/${wheel.path}/${wheel.file}";
  inherit (wheel) sha256;
}
