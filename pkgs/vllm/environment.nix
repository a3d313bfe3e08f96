# The engine as users get it: bin/vllm, bin/python and the manifest. Our own package is one of its layers,
# since vLLM's hooks and our patches call it.
{
  lib,
  mkEnvironment,
  aiter,
  amdsmi,
  cpu,
  extraGroups,
  flash-attn,
  gfx,
  gfxKernels,
  manifest,
  onGpu,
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

  # The other CPU extensions need AVX-512, which a builder may lack.
  extensions = lib.subtractLists (
    [ "triton_kernels" ]
    ++ lib.optionals (!onGpu) [
      "_C"
      "_C_AVX512"
    ]
  ) (lib.importTOML ./components.toml).${if onGpu then "rocm" else "cpu"};
in
mkEnvironment rec {
  name = "vllm-${label}-${vllm.version}";
  inherit (runtime) programs setup;
  variables = runtime.variables // {
    VLLM_GFX_MANIFEST = "${manifest}";
  };

  layers = [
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
    amdsmi
  ]
  ++ lib.optionals (aiter != null) [
    wheels.aiter
    aiter
  ]
  ++ map group (lib.unique extraGroups)
  ++ lib.optional withTests wheels.test;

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
    (map (name: "vllm.${name}") extensions)
    (
      [
        "vllm.entrypoints.cli.serve"
        "vllm_gfx.launch.entry"
      ]
      ++ lib.optionals onGpu [
        "triton"
        "flash_attn"
        "vllm_gfx_kernels.attention.launch"
        "vllm_gfx_kernels.dot_gemm.launch"
        "vllm_gfx_kernels.quantized.launch"
      ]
      ++ lib.optional (aiter != null) "flydsl.compiler"
      ++ lib.concatMap (layer: layer.pythonImportsCheck or [ ]) [
        torch
        torchvision
        torchaudio
      ]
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

  passthru = { inherit manifest; };
  meta = {
    description = "Patched vLLM for ${lib.concatStringsSep ", " targets}";
    license = lib.licenses.asl20;
    mainProgram = "vllm";
    platforms = [ "x86_64-linux" ];
  };
}
