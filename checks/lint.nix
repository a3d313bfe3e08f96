# ruff, mypy, statix and deadnix.
{
  runPytest,
  deadnix,
  statix,
}:
(runPytest {
  name = "lint";
  arguments = [ "tests/test_lint.py" ];
  files = [ ../. ];
}).overrideAttrs
  (old: {
    nativeBuildInputs = old.nativeBuildInputs ++ [
      deadnix
      statix
    ];
  })
