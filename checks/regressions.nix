# The dispatch and compile halves of the card's regression tests.
{ runPytest }:
runPytest {
  name = "regressions";
  arguments = [ "tests/regressions" ];
  files = [ ../tests/regressions ];
}
