{ stacks }:
stacks.named (target: target) "shell" stacks.cached
// stacks.named (target: "bench-${target}") "benchShell" stacks.cached
// stacks.named (target: "hack-${target}") "hackShell" stacks.cached
// {
  contributing = (import ../checks/scope.nix { inherit stacks; }).callPackage ./contributing.nix { };
  default = stacks.cached.gfx906.shell;
}
