# The tool's tests and the patches'. The engine's need a download, and the flake's need Nix.
{ runPytest }:
runPytest {
  name = "unit";
  arguments = [
    "tests"
    "--ignore=tests/audit"
    "--ignore=tests/engine"
    "--ignore=tests/gguf_files"
    "--ignore=tests/gpu_kernels"
    "--ignore=tests/interpreter"
    "--ignore=tests/regressions"
    "--ignore=tests/whole_model"
    "--ignore=tests/nix"
    "--ignore=tests/test_lint.py"
    "--targets=all"
  ];
  files = [ ../. ];
}
