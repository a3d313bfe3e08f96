{ stacks }:
stacks.named (target: target) "shell" stacks.cached
// stacks.named (target: "bench-${target}") "benchShell" stacks.cached
// {
  default = stacks.cached.gfx906.shell;
}
