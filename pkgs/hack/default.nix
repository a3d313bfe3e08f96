# `nix develop .#hack-<target>`: the target's shell, with the compilers, and with a `vllm` that is the user's own tree.
{
  lib,
  mkApp,
  mkShell,
  writeText,
  ccache,
  cmake,
  ninja,
  gfxExtension,
  kernels,
  onGpu,
  python,
  shell,
  source,
  targets,
  torch,
  vllm,
}:
let
  label = lib.concatStringsSep "-" targets;
  recipe = package: {
    built = package;
    inherit (package) objects;
    script = lib.concatMapStringsSep "\n" (phase: package.${phase} or "") [
      "configurePhase"
      "buildPhase"
      "installPhase"
    ];
  };
  settings = writeText "vllm-hack.json" (
    builtins.toJSON {
      inherit source;
      version = "${vllm}/${python.sitePackages}/vllm/_version.py";
      vllm = recipe kernels;
      ours = if onGpu then recipe gfxExtension else null;
    }
  );
  command = mkApp {
    name = "vllm-hack";
    description = "Make a source tree this shell's vLLM, and compile its kernels";
    command = "${python.interpreter} -I ${./hack.py} --settings ${settings}";
  };
in
mkShell.override { inherit (torch) stdenv; } {
  name = "vllm-hack-${label}";
  packages = shell.nativeBuildInputs ++ [
    ccache
    cmake
    command
    ninja
  ];
  inputsFrom = [ kernels ];
  env = kernels.variables;

  # Python's set-up hook has put nixpkgs' NumPy and Triton on PYTHONPATH. Only CMake may see them.
  shellHook = shell.shellHook + ''
    export VLLM_HACK=$PWD/.hack/${label} VLLM_HACK_PYTHONPATH=''${PYTHONPATH:-}
    export PYTHONPATH=$VLLM_HACK/site
    vllm-hack status
  '';
}
