# vLLM's Python package, with the compiled extensions linked into it.
{
  lib,
  buildLayer,
  kernels,
  onGpu,
  origin,
  python,
  rocmPackages,
  source,
  torch,
  wheels,
}:
let
  inherit (origin) version;
  separator = if builtins.match ".*[+].*" version == null then "+" else ".";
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
    VLLM_VERSION_OVERRIDE = version + separator + device;
    RUSTC = "false"; # With no Rust compiler, the optional Rust front end is skipped.
  };

  # With no list of files from an sdist or from git, setuptools leaves out some of vLLM's data.
  postInstall = ''
    tar -c vllm | tar -x --skip-old-files -C $out/${python.sitePackages}
    cp -rs --no-preserve=mode ${kernels}/vllm $out/${python.sitePackages}
  '';

  passthru = { inherit (kernels) modules; };
  meta.license = lib.licenses.asl20;
}
