# No stub that dispatch can reach, no kernel past the LDS limit, no spill past its budget.
{ runPytest, target }:
runPytest {
  name = "audit-${target}";
  arguments = [
    "tests/audit"
    "--targets=${target}"
  ];
  files = [ ../tests/audit ];
}
