# Everything for one list of targets, as a package scope. docs/flake.md lists its members.
{
  pkgs,
  targets,
  profile ? "cached",
  extraPatches ? [ ],
  extraGroups ? [ ],
  extraPythonPackages ? (_: [ ]),
  vllmSrc ? null,
  withoutPatches ? [ ],
  aiterSrc ? null,
  tritonPatches ? [ ],
  tritonFrom ? if profile == "source" || tritonPatches != [ ] then "source" else "wheel",
}:
let
  inherit (pkgs) lib;
  gfx = import ./lib;

  names = gfx.normalizeTargets targets;
  gpus = lib.intersectLists gfx.gpuTargets names;

  # One vLLM runs on one kind of device, so a list with both kinds gets two engines.
  scopeFor =
    engineTargets:
    lib.makeScope pkgs.newScope (
      lib.extends
        (lib.composeManyExtensions [
          (import ../overlays/rocm.nix)
          (import ../overlays/triton.nix)
          (import ../overlays/source.nix)
          (import ../overlays/vllm.nix)
        ])
        (_: {
          inherit
            pkgs
            gfx
            profile
            extraPatches
            extraGroups
            extraPythonPackages
            vllmSrc
            withoutPatches
            aiterSrc
            tritonFrom
            tritonPatches
            ;
          targets = engineTargets;
          onGpu = engineTargets != [ "cpu" ];
          anyTarget = fact: lib.any (name: gfx.targets.${name}.${fact} or false) engineTargets;
          cpu = if gpus != [ ] && gpus != names && engineTargets == gpus then scopeFor [ "cpu" ] else null;
        })
    );
in
assert lib.assertOneOf "vllm-gfx: profile" profile [
  "cached"
  "source"
];
assert lib.assertOneOf "vllm-gfx: tritonFrom" tritonFrom [
  "source"
  "wheel"
];
assert lib.assertMsg (
  tritonFrom == "source" || tritonPatches == [ ]
) "vllm-gfx: tritonPatches needs Triton from source, and tritonFrom is \"wheel\"";
assert lib.assertMsg (
  pkgs.stdenv.hostPlatform.system == "x86_64-linux"
) "vllm-gfx builds for x86_64-linux only";
assert lib.assertMsg (
  lib.isFunction extraPythonPackages
) "vllm-gfx: extraPythonPackages must be a function, such as `ps: [ ps.peft ]`";
builtins.seq names (scopeFor (if gpus == [ ] then names else gpus))
