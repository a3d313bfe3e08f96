{ lib, buildLayer }:
buildLayer {
  pname = "vllm-gfx";
  inherit ((lib.importTOML ../../pyproject.toml).project) version;
  src = lib.fileset.toSource {
    root = ../..;
    fileset = lib.fileset.unions [
      ../../LICENSE
      ../../pyproject.toml
      (lib.fileset.fileFilter (file: !file.hasExt "pyc") ../../src)
    ];
  };
  postPatch = "touch README.md"; # The metadata names it, and a change to it should rebuild nothing.
}
