{ pkgs, stacks }:
builtins.mapAttrs
  (_: package: {
    type = "app";
    program = pkgs.lib.getExe package;
    meta = { inherit (package.meta) description; };
  })
  (
    stacks.named (target: "serve-${target}") "serve" stacks.cached
    // stacks.named (target: "check-${target}") "check" stacks.gpus
    // stacks.named (target: "preflight-${target}") "preflight" stacks.cached
    // {
      inherit (stacks.everyGpu) preflight serve;
      update = stacks.cached.cpu.callPackage ./update.nix { inherit (stacks.everyGpu) manifest; };
    }
  )
