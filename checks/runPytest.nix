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
  files, # Needed besides the kernels, the patches and what runs them with no GPU.
}:
let
  # Of the tool, only what runs inside the engine or reads machine code, so that a change to the rest reruns no audit.
  paths = [
    ../conftest.py
    ../dev
    ../kernels
    ../pkgs
    ../pyproject.toml
    ../src/vllm_gfx/__init__.py
    ../src/vllm_gfx/addresses.py
    ../src/vllm_gfx/codeobject
    ../src/vllm_gfx/engine
    ../src/vllm_gfx/findings.py
    ../src/vllm_gfx/models
    ../src/vllm_gfx/redaction.py
    ../src/vllm_gfx/trial/__init__.py
    ../src/vllm_gfx/trial/fake_gpu
    ../src/vllm_gfx_card
    ../src/vllm_gfx_hardware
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
    if [ -d scripts ]; then patchShebangs --build scripts; fi
    entryPoints=$(python -c 'from dev.setup import engine; print(engine.metadata())')
    PYTHONPATH=$PWD:$PWD/src:$PWD/kernels:$entryPoints \
      pytest -m 'not network' --junitxml=$out/results.xml ${lib.escapeShellArgs arguments}
  ''
