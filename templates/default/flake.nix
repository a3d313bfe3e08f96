{
  description = "vLLM for our GPUs, with a patch of our own";

  # Put vllm-gfx's address here, such as "git+file:///home/you/vllm-gfx".
  inputs.vllm-gfx.url = "flake:vllm-gfx";

  outputs =
    { vllm-gfx, ... }:
    let
      system = "x86_64-linux";
      stack = vllm-gfx.lib.mkStack {
        pkgs = vllm-gfx.inputs.nixpkgs.legacyPackages.${system};
        targets = [
          "gfx906"
          "gfx1151"
        ];
        extraPatches = [ ./greeting.patch ];
      };
    in
    {
      packages.${system} = {
        default = stack.serve; # nix run . -- MODEL
        vllm = stack.package;
        inherit (stack) image;
      };
      devShells.${system}.default = stack.shell;
      checks.${system}.patches-apply = stack.source;
    };
}
