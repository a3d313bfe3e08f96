# Stand-ins for what cannot be built here: Python, torch, ROCm and vLLM's compiled extensions.
host: final: _prev:
let
  inherit (final) lib runCommand;

  pythonVersion = lib.versions.majorMinor host.python.version;
  sitePackages = "lib/python${pythonVersion}/site-packages";

  standIn =
    pname: version: script:
    runCommand "stand-in-${pname}" { inherit version; } "mkdir -p $out/${sitePackages}\n${script}";
  empty = pname: standIn pname "0" "";
in
{
  pkgsRocm = final;

  python3 = standIn "python" host.python.version "install -d $out/bin; ln -s ${host.python.program} $out/bin" // {
    inherit pythonVersion sitePackages;
    interpreter = host.python.program;
    pkgs = final.python3Packages;
  };

  python3Packages =
    lib.genAttrs [ "amd-aiter" "amdsmi" "setuptools" "torchaudio" "torchvision" "triton" ] empty
    // {
      # torch's CPU wheel with none of its dependencies, which the lock must then supply.
      torch =
        standIn "torch" host.torch.version ''
          ln -s ${host.torch.folder}/{functorch,torch,torchgen,torch-*.dist-info} $out/${sitePackages}
        ''
        // {
          inherit (final) stdenv;
          cxxdev = empty "cxxdev";
        };
    };

  # The compiler and the headers are Debian's, so the kernel checks really run. There is no runtime.
  rocmPackages =
    lib.genAttrs [ "aotriton" "hipblas" "hipblas-common" "hipcc" "hipcub" "rccl" "rocprim" "rocthrust" ] empty
    // {
      clr = standIn "clr" "7.2.0" ''
        mkdir -p $out/llvm/bin
        ln -s ${host.hip.rocm}/{include,share} $out
        ln -s ${host.hip.bin}/{ld.lld,llvm-*,clang-offload-bundler} $out/llvm/bin
        printf '#!/bin/sh\nexec %s "$@"\n' ${lib.escapeShellArg host.hip.compiler} > $out/llvm/bin/clang++
        chmod +x $out/llvm/bin/clang++
      '';
      llvm.llvm = empty "llvm";
      rocm-device-libs = standIn "rocm-device-libs" "0" ''
        mkdir $out/amdgcn
        ln -s ${host.hip.deviceLibraries} $out/amdgcn/bitcode
      '';
    };

  onednn.src = empty "onednn";

  # In the kernels' recipe it compiles nothing, and installs the extensions that scripts/serve uses. For a GPU, those
  # that only ROCm has become empty modules, and _C, which in the wheel needs AVX-512, one that can load anywhere.
  cmake = final.writeShellScriptBin "cmake" ''
    case "$pname $1" in
      "vllm-kernels-cpu --install") install -Dt $out/vllm ${host.extensions}/$6.abi3.so ;;
      "vllm-kernels-"*" --install")
        install -Dt $out/vllm ${host.extensions}/{_C_AVX*,fs_io_C*,spinloop*}.so
        [ -e $out/vllm/$6.abi3.so ] || touch $out/vllm/$6.py
        echo 'import torch; torch.cpu._is_avx512_bf16_supported() and torch.ops.load_library("${host.extensions}/_C.abi3.so")' \
          > $out/vllm/_C.py ;;
      "vllm-kernels-"*) ;;
      *) exec ${host.hip.cmake} "$@" ;;
    esac
  '';
}
