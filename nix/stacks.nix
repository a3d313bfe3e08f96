# The stacks behind the flake's outputs, each made once.
{ pkgs }:
let
  gfx = import ./lib;
  stack = profile: targets: import ./mkStack.nix { inherit pkgs profile targets; };
  each = profile: builtins.mapAttrs (name: _: stack profile [ name ]) gfx.targets;
in
rec {
  cached = each "cached";
  source = each "source";
  gpus = pkgs.lib.getAttrs gfx.gpuTargets cached;
  everyGpu = stack "cached" gfx.gpuTargets;

  # One member of each of some stacks, under the name that `name` makes of its target.
  named = name: member: pkgs.lib.mapAttrs' (target: made: pkgs.lib.nameValuePair (name target) made.${member});
}
