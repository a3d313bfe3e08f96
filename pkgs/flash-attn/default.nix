# flash-attn with its Triton backend alone, so nothing is compiled.
{
  lib,
  buildLayer,
  fetchPinned,
  gfx,
  torch,
  wheels,
}:
buildLayer {
  pname = "flash-attn";
  inherit (gfx.pins.flash-attn) version;
  src = fetchPinned "flash-attn";

  patches = lib.filter (lib.hasSuffix ".patch") (lib.filesystem.listFilesRecursive ./.);
  patchFlags = [
    "-p1"
    "--fuzz=0"
  ];

  buildLayers = [
    wheels.engine
    torch
  ];

  env = {
    BUILD_TARGET = "rocm";
    FLASH_ATTENTION_FORCE_BUILD = "TRUE"; # Otherwise setup.py first tries to download a wheel.
    FLASH_ATTENTION_TRITON_AMD_ENABLE = "TRUE";
  };

  meta.license = lib.licenses.bsd3;
}
