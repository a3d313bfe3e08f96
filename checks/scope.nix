# The CPU stack, with what the checks and the contributors' shell share.
{ stacks }:
stacks.cached.cpu.overrideScope (
  final: _: {
    checkEnvironment = final.callPackage ./environment.nix { };
    checkTools = final.callPackage ./tools.nix { };
    runPytest = final.callPackage ./runPytest.nix { };
  }
)
