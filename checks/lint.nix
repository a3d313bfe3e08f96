# ruff, mypy, statix, deadnix and actionlint.
{
  runPytest,
  actionlint,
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
      actionlint
      deadnix
      statix
    ];
  })
