# A nixpkgs overlay that adds one name, `vllmGfx`: mkStack with these arguments.
arguments: final: _prev: {
  vllmGfx = import ./mkStack.nix (arguments // { pkgs = final; });
}
