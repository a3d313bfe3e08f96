# The flake's `lib`.
{
  inherit (import ./lib) targets gpuTargets;
  mkStack = import ./mkStack.nix;
  mkOverlay = import ./mkOverlay.nix;
}
