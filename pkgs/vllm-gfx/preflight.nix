# `nix run .#preflight-<target>`: would the first run compile torch? It holds the recipe of `serve`, and none of
# what that builds, so the answer is for the very nixpkgs and arguments that this was evaluated with.
{
  lib,
  mkApp,
  onGpu,
  python,
  rocmPackages,
  serve,
  torch,
}:
let
  recipe = package: builtins.unsafeDiscardOutputDependency package.drvPath;
  large = [ "torch=${recipe torch}" ] ++ lib.optional onGpu "AOTriton=${recipe rocmPackages.aotriton}";
in
mkApp {
  name = "vllm-gfx-preflight";
  description = "Say whether the first run would compile torch or AOTriton";
  command = toString (
    [ "${python.interpreter} -I ${../../src/vllm_gfx/preflight.py} --recipe ${recipe serve}" ]
    ++ map (each: "--large ${each}") large
  );
}
