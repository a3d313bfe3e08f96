{ pkgs, stacks }:
let
  named = suffix: pkgs.lib.mapAttrs' (name: stack: pkgs.lib.nameValuePair "vllm-${name}${suffix}" stack.package);
in
named "" stacks.cached
// named "-source" stacks.source
// {
  vllm = stacks.everyGpu.package;
  vllm-gfx = stacks.cached.cpu.tool;
  default = stacks.cached.cpu.tool;
}
