# vLLM's Python package, with the compiled extensions linked into it.
{
  lib,
  buildLayer,
  gfx,
  kernels,
  onGpu,
  python,
  rocmPackages,
  source,
  torch,
  wheels,
}:
let
  inherit (gfx.pins.vllm) version;
  # vLLM picks its CPU platform by this suffix.
  device = if onGpu then "rocm${lib.replaceStrings [ "." ] [ "" ] rocmPackages.clr.version}" else "cpu";
in
buildLayer {
  pname = "vllm";
  inherit version;
  src = source;

  buildLayers = [
    wheels.engine
    torch
  ];

  env = {
    VLLM_TARGET_DEVICE = "empty"; # setup.py compiles nothing and downloads nothing.
    VLLM_VERSION_OVERRIDE = "${version}+${device}";
    RUSTC = "false"; # With no Rust compiler, the optional Rust front end is skipped.
  };

  postInstall = ''
    cp -rs --no-preserve=mode ${kernels}/vllm $out/${python.sitePackages}
  '';

  meta.license = lib.licenses.asl20;
}
