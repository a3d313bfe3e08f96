{ stacks }:
stacks.named (target: "vllm-${target}") "package" stacks.cached
// stacks.named (target: "image-${target}") "image" stacks.cached
// stacks.named (target: "service-${target}") "service" stacks.cached
// {
  vllm = stacks.everyGpu.package;
  vllm-gfx = stacks.cached.cpu.tool;
  default = stacks.cached.cpu.tool;
}
