# Takes nixpkgs' place where there may be none. It builds the real recipes of our apps, our tool and their
# environments with this machine's shell. What those are made of is linked from what scripts/test has installed.
host:
let
  lib = import ./lib.nix // {
    makeScope = _: members: lib.fix (self: members self // standIns self // { callPackage = lib.callPackageWith (pkgs // self); });
  };
  inherit (host) sitePackages;

  runCommand =
    name: attrs: script:
    derivation (
      removeAttrs attrs [ "meta" "passthru" ]
      // {
        inherit name script;
        system = "x86_64-linux";
        builder = host.programs.bash;
        args = [ "-ec" ". $scriptPath" ];
        passAsFile = [ "script" ];
        PATH = host.path;
      }
    )
    // { meta = attrs.meta or { }; }
    // attrs.passthru or { };

  empty = name: version: runCommand name { passthru = { inherit version; }; } "mkdir -p $out/${sitePackages}";
  program = name: runCommand name { } "mkdir -p $out/bin; ln -s ${host.programs.${name}} $out/bin/${name}";
  link = projects: "PYTHONPATH=${host.bootstrap} ${host.python} ${./link.py} $out ${toString projects}";

  pkgs = {
    inherit lib runCommand;
    newScope = null;
    pkgsRocm = pkgs;
    runtimeShell = host.programs.bash;
    gitMinimal = program "git";
    gnupatch = program "patch";
    gnutar = program "tar";
    gzip = program "gzip";

    writeText = name: text: runCommand name { inherit text; } ''printf %s "$text" > $out'';
    writeTextFile = attrs: runCommand attrs.name attrs ''
      printf %s "$text" | install -D /dev/stdin $out$destination
      eval "$checkPhase"
    '';
    stdenv.hostPlatform.system = "x86_64-linux";
    stdenv.mkDerivation = attrs: runCommand "${attrs.pname}-${attrs.version}" attrs ''
      runHook() { eval "''${!1}"; }
      cp -r --no-preserve=mode $src source
      cd source
      runHook postPatch
      runHook installPhase
    '';

    python3 = program "python" // {
      inherit sitePackages;
      inherit (host) version;
      pythonVersion = lib.versions.majorMinor host.version;
      interpreter = host.programs.python;
    };
    python3Packages = lib.genAttrs [ "amdsmi" "torchvision" "triton" ] (name: empty name "0.0") // {
      torch = runCommand "torch" { inherit (pkgs.rocmPackages) aotriton rocblas; passthru.version = host.torch; } (link [ "torch" ]);
    };
    rocmPackages = {
      aotriton = empty "aotriton" "0.12";
      rocblas = runCommand "rocblas" { requiredSystemFeatures = [ "big-parallel" ]; } "mkdir $out";
      clr = empty "clr" "7.2.0";
    };
  };

  standIns = scope: {
    installWheels =
      { wheels, ... }@attrs:
      runCommand (attrs.name or attrs.pname) {
        passthru.version = attrs.version or null;
        passthru.versions = lib.listToAttrs (map (wheel: lib.nameValuePair wheel.name wheel.version) wheels);
      } (link (map (wheel: wheel.name) wheels));

    # The CPU engine, with an empty module for each of a GPU's extensions.
    vllm = runCommand "vllm" { passthru = { inherit (scope.origin) version; modules = if scope.onGpu then map (name: "vllm.${name}") host.extensions else [ "vllm._C_AVX2" ]; }; } ''
      mkdir -p $out/bin $out/${sitePackages}/vllm
      ln -s ${host.engine}/bin/vllm $out/bin
      cd $out/${sitePackages}
      ln -s ${host.engine}/${sitePackages}/vllm-*.dist-info .
      ln -s ${host.engine}/${sitePackages}/vllm/* vllm
      for name in ${lib.optionalString scope.onGpu (toString host.extensions)}; do
        rm -f vllm/$name.abi3.so
        touch vllm/$name.py
      done
    '';
    torchaudio = empty "torchaudio" "0.0";
    gfxExtension = runCommand "extension" { } "mkdir $out";
    flash-attn = runCommand "flash-attn" { passthru.version = "0"; } ''
      install -D /dev/null $out/${sitePackages}/flash_attn.py
    '';
    ggufExtension = runCommand "gguf" { } ''
      install -D /dev/null $out/${sitePackages}/_C_gguf.py
    '';
    patchSource = _: runCommand "source" { } "mkdir -p $out/tests/kernels";
    smokeModel = runCommand "model" { } "mkdir $out";
    runtime = {
      programs = [ ];
      setup = "";
      variables = { };
    };
  };
in
pkgs
