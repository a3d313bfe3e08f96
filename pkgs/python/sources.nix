# Some of this checkout's files and folders, where they are in it. Bytecode and pages are left out, so that
# they rebuild nothing.
{ lib }:
paths:
lib.fileset.toSource {
  root = ../..;
  fileset = lib.fileset.unions (map (lib.fileset.fileFilter (file: !(file.hasExt "pyc" || file.hasExt "md"))) paths);
}
