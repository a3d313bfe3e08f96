{
  lib,
  buildLayer,
  sources,
}:
buildLayer {
  pname = "vllm-gfx";
  inherit ((lib.importTOML ../../pyproject.toml).project) version;
  src = sources [
    ../../LICENSE
    ../../pyproject.toml
    ../../src/vllm_gfx
    ../../src/vllm_gfx_card
    ../../src/vllm_gfx_hardware
  ];
  postPatch = "touch README.md"; # The metadata names it, and a change to it should rebuild nothing.
}
