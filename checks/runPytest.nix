# A check that runs some of the tests that scripts/test runs, with nixpkgs' ROCm compiler. Its output holds
# their results as JUnit XML.
{
  lib,
  runCommand,
  checkEnvironment,
  checkTools,
}:
{
  name,
  arguments,
  files, # Needed besides the source.
}:
let
  paths = [
    ../conftest.py
    ../dev
    ../kernels
    ../pkgs
    ../pyproject.toml
    ../scripts
    ../src
  ]
  ++ files;
  tree = lib.fileset.toSource {
    root = ../.;
    fileset = lib.fileset.unions (map (lib.fileset.fileFilter (file: !file.hasExt "pyc")) paths);
  };
in
runCommand name
  {
    nativeBuildInputs = [ checkEnvironment ] ++ checkTools.programs;
    env = checkTools.variables;
  }
  ''
    export HOME=$NIX_BUILD_TOP
    unset SSL_CERT_FILE # stdenv names a file that is not there, and httpx opens it even for plain HTTP.
    cp -r ${tree} tree
    chmod -R u+w tree
    cd tree
    patchShebangs --build scripts
    entryPoints=$(python -c 'from dev.setup import engine; print(engine.metadata())')
    PYTHONPATH=$PWD:$PWD/src:$PWD/kernels:$entryPoints \
      pytest -m 'not network' --junitxml=$out/results.xml ${lib.escapeShellArgs arguments}
  ''
