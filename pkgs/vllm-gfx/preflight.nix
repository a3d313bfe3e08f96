# `nix run .#preflight-<target>`: what would the first run compile? It holds the recipe of `serve`, and none of
# what that builds, so the answer is for the very nixpkgs and arguments that this was evaluated with.
{
  lib,
  mkApp,
  amdsmi,
  onGpu,
  python,
  rocmPackages,
  serve,
  torch,
  torchvision,
  tritonBuild,
  tritonFrom,
}:
let
  recipe = package: builtins.unsafeDiscardOutputDependency package.drvPath;
  large = {
    inherit torch;
  }
  // lib.optionalAttrs onGpu { AOTriton = rocmPackages.aotriton; }
  // lib.optionalAttrs (onGpu && tritonFrom == "source") { Triton = tritonBuild; };
  others = [ torchvision ] ++ lib.optional onGpu amdsmi;
in
mkApp {
  name = "vllm-gfx-preflight";
  description = "Say what the first run would compile";
  command = toString (
    [ "${python.interpreter} -I ${../../src/vllm_gfx/preflight.py} --recipe ${recipe serve}" ]
    ++ lib.mapAttrsToList (name: package: "--large ${name}=${recipe package}") large
    ++ map (package: "--also ${recipe package}") others
    ++ lib.optional onGpu "--gpu"
  );
}
