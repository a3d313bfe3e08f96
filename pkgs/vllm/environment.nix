# The engine as users get it: bin/vllm, bin/python and the manifest. Our own package is one of its layers,
# since vLLM's hooks and our patches call it.
{
  lib,
  mkEnvironment,
  aiter,
  amdsmi,
  anyTarget,
  cpu,
  extraGroups,
  extraPythonPackages,
  flash-attn,
  gfx,
  gfxKernels,
  ggufExtension,
  manifest,
  onGpu,
  platform,
  runtime,
  targets,
  toolLayer,
  torch,
  torchaudio,
  torchvision,
  triton,
  vllm,
  wheels,
  withTests ? false,
}:
let
  optionalGroups = [
    "bench"
    "ray"
  ];
  group =
    name:
    assert lib.assertOneOf "vllm-gfx: each of extraGroups" name optionalGroups;
    wheels.${name};
  label = if targets == gfx.gpuTargets then "rocm" else lib.concatStringsSep "-" targets;

  engine = [
    vllm
    wheels.engine
    torch
    torchvision
    torchaudio
    toolLayer
    wheels.tool
  ]
  ++ lib.optionals onGpu [
    wheels.rocm
    triton
    gfxKernels
    flash-attn
    ggufExtension
    amdsmi
  ]
  ++ lib.optional (anyTarget "aiter") wheels.aiter
  ++ lib.optional (aiter != null) aiter;
  ours = engine ++ map group (lib.unique extraGroups) ++ lib.optional withTests wheels.test;

  # The launcher has these too. A card's check is kept under the second, which a shell's environment shares.
  identity = {
    VLLM_GFX_MANIFEST = "${manifest}";
    _VLLM_GFX_ENGINE = builtins.hashString "sha256" (toString engine);
  };

  extras = gfx.selectExtras {
    packages = extraPythonPackages platform.python3Packages;
    provided = [ "triton" ] ++ lib.concatMap (layer: lib.attrNames layer.versions or { } ++ [ layer.pname or "" ]) ours;
  };
  ignored = "vllm-gfx: the engine has its own ${toString extras.ignored}, which extraPythonPackages cannot replace.";
in
mkEnvironment rec {
  name = "vllm-${label}-${vllm.version}";
  inherit (runtime) programs setup;
  variables = runtime.variables // identity;

  # The user's come last, so that ours are found first.
  layers = ours ++ lib.warnIf (extras.ignored != [ ]) ignored extras.named;
  optionalLayers = extras.dependencies;

  commands = [
    "vllm"
    "python"
    "python3"
  ]
  ++ lib.optional (lib.elem "bench" extraGroups) "lm_eval"
  ++ lib.optional (lib.elem "ray" extraGroups) "ray"
  ++ lib.optional withTests "pytest";

  # vLLM only warns when an extension does not load. Of nixpkgs' packages we load what nixpkgs itself loads with no
  # GPU, which leaves out AITER and amdsmi.
  loads = [
    vllm.modules
    (
      [
        "vllm.entrypoints.cli.serve"
        "vllm_gfx.launch.entry"
      ]
      ++ lib.optionals onGpu [
        "triton"
        "flash_attn"
        "vllm_gfx_card.probes"
        "vllm_gfx_card.worker"
        "vllm_gfx_kernels.gguf.blocks"
        "_C_gguf"
        "vllm_gfx_kernels.attention.launch"
        "vllm_gfx_kernels.dot_gemm.launch"
        "vllm_gfx_kernels.quantized.launch"
      ]
      ++ lib.optional (anyTarget "aiter") "flydsl.compiler"
      ++ lib.concatMap (layer: layer.pythonImportsCheck or [ ]) (
        [
          torch
          torchvision
          torchaudio
        ]
        ++ extras.named
      )
      ++ lib.intersectLists [ "lm_eval" "pytest" "ray" ] commands
    )
  ];

  # `vllm serve` gets the launcher's plan, and every other command the GPU's variables.
  through = command: lib.optionalString (command != "vllm") "$venv/bin/python -I -m vllm_gfx.launch.entry";

  postBuild = ''
    sed "1i #!$venv/bin/python" ${./command.py} | install /dev/stdin $venv/bin/vllm
    install -Dm444 ${manifest} $out/share/vllm-gfx/manifest.json
    ${lib.optionalString (cpu != null) "ln -s ${lib.getExe cpu.package} $out/bin/vllm-cpu"}
  '';

  passthru = { inherit identity manifest; };
  meta = {
    description = "Patched vLLM for ${lib.concatStringsSep ", " targets}";
    license = lib.licenses.asl20;
    mainProgram = "vllm";
    platforms = [ "x86_64-linux" ];
  };
}
