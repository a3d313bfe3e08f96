# The test_*.nix files, which run while this is evaluated.
{ lib, writeText }:
let
  results = import ../nix/lib/runTests.nix;
  failed = lib.filterAttrs (_: result: result.expr != result.expected) results;
in
assert lib.assertMsg (failed == { }) "failed: ${lib.generators.toPretty { } failed}";
writeText "nix-unit" (lib.concatLines (lib.attrNames results))
