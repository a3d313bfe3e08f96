# The tool's tests and the patches'. The engine's need a download, and the flake's need Nix.
{ runPytest }:
runPytest {
  name = "unit";
  arguments = [
    "tests"
    "--ignore=tests/engine"
    "--ignore=tests/nix"
    "--ignore=tests/test_lint.py"
    "--targets=all"
  ];
  files = [ ../. ];
}
