# kernels/ as a layer, with its extension.
{
  lib,
  buildLayer,
  gfxExtension,
  python,
  sources,
}:
buildLayer {
  pname = "vllm-gfx-kernels";
  inherit ((lib.importTOML ../../kernels/pyproject.toml).project) version;
  src = "${sources [ ../../kernels ]}/kernels";
  postInstall = ''
    cp -rsT --no-preserve=mode ${gfxExtension} $out/${python.sitePackages}/vllm_gfx_kernels
  '';
  meta.license = lib.licenses.asl20;
}
