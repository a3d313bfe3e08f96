{ pkgs, stacks }:
let
  each = name: member: pkgs.lib.mapAttrs' (target: stack: pkgs.lib.nameValuePair (name target) stack.${member});
in
each (target: "vllm-${target}") "package" stacks.cached
// each (target: "vllm-${target}-source") "package" stacks.source
// each (target: "image-${target}") "image" stacks.cached
// {
  vllm = stacks.everyGpu.package;
  vllm-gfx = stacks.cached.cpu.tool;
  default = stacks.cached.cpu.tool;
}
