# What `nix flake check` builds. None of it needs a GPU, or the ROCm build of torch or vLLM.
{ pkgs, stacks }:
let
  inherit (pkgs) lib;

  scope = import ./scope.nix { inherit stacks; };
  check = file: scope.callPackage file { };
  each = name: make: lib.mapAttrs' (target: stack: lib.nameValuePair "${name}-${target}" (make target stack));
in
{
  lint = check ./lint.nix;
  unit = check ./unit.nix;
  nix-unit = check ./nix-unit.nix;
  regressions = check ./regressions.nix;
  execute-gfx906 = check ./execute.nix;
  smoke-serve-cpu = check ./smoke-serve.nix;
}
// each "series" (_: stack: stack.source) stacks.cached
// each "audit" (target: _: scope.callPackage ./audit.nix { inherit target; }) stacks.gpus
