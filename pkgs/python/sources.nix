# Some of this checkout's files and folders, where they are in it. Bytecode is left out, so that running the
# tests rebuilds nothing.
{ lib }:
paths:
lib.fileset.toSource {
  root = ../..;
  fileset = lib.fileset.unions (map (lib.fileset.fileFilter (file: !file.hasExt "pyc")) paths);
}
