# The flake's `lib`.
{
  inherit (import ./lib) targets gpuTargets patchNames;
  mkStack = import ./mkStack.nix;
  mkOverlay = import ./mkOverlay.nix;
}
