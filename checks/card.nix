# The card check as a derivation, for a builder that has the card. docs/card-checks.md has its set-up.
{
  lib,
  runCommand,
  check,
  targets,
}:
runCommand "card-check-${lib.concatStringsSep "-" targets}"
  { requiredSystemFeatures = map (target: "vllm-gfx-${target}") targets; }
  ''
    export HOME=$NIX_BUILD_TOP HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1
    mkdir $out
    ${lib.concatMapStrings (target: ''
      ${lib.getExe check} --target ${target} --report $out/${target}.md
    '') targets}
  ''
