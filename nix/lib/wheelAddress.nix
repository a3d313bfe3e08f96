# A wheel's file name to the arguments with which fetchPypi asks for exactly that file.
file:
let
  part = builtins.elemAt (builtins.match "([^-]+)-(.+)-([^-]+)-([^-]+)-([^-]+)[.]whl" file);
in
{
  format = "wheel";
  pname = part 0;
  version = part 1; # With the build tag, where there is one.
  python = part 2;
  dist = part 2; # The index files a wheel under its Python tag.
  abi = part 3;
  platform = part 4;
}
