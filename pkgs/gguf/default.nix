# vllm-gguf-plugin's Python package, with the compiled extension linked into it.
{
  lib,
  buildLayer,
  fetchPinned,
  gfx,
  ggufExtension,
  python,
}:
buildLayer {
  pname = "vllm-gguf-plugin";
  inherit (gfx.pins.vllm-gguf-plugin) version;
  src = fetchPinned "vllm-gguf-plugin";

  patches = map (name: ./${name}) (lib.filter (lib.hasSuffix ".patch") (lib.attrNames (builtins.readDir ./.)));
  patchFlags = [
    "-p1"
    "--fuzz=0"
  ];
  postPatch = "substituteInPlace setup.py --replace-fail 'if _should_build_extension():' 'if False:'";

  postInstall = "ln -s ${ggufExtension}/*.so $out/${python.sitePackages}/vllm_gguf_plugin";

  meta.license = lib.licenses.asl20;
}
