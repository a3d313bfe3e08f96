{ pkgs, stacks }:
let
  inherit (pkgs) lib;
  app = package: {
    type = "app";
    program = lib.getExe package;
    meta = { inherit (package.meta) description; };
  };
  named = member: lib.mapAttrs' (name: stack: lib.nameValuePair "${member}-${name}" (app stack.${member}));
in
named "serve" stacks.cached // named "check" stacks.gpus // { serve = app stacks.everyGpu.serve; }
