# vLLM's sdist with some patches, applied with no fuzz.
{
  lib,
  runCommand,
  fetchPinned,
  gfx,
}:
patches:
let
  apply = patch: ''
    echo applying ${lib.escapeShellArg patch.name}
    patch -p1 --fuzz=0 --forward --no-backup-if-mismatch -i ${patch.diff}
  '';
in
runCommand "vllm-${gfx.pins.vllm.version}-source" { } ''
  mkdir $out
  cd $out
  tar -xf ${fetchPinned "vllm"} --no-same-owner --strip-components=1
  ${lib.concatMapStrings apply patches}
''
