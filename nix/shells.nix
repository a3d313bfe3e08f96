{ stacks }:
builtins.mapAttrs (_: stack: stack.shell) stacks.cached // { default = stacks.cached.gfx906.shell; }
