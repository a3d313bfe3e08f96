# Stand-ins for what cannot be built here: Python, torch, ROCm and vLLM's compiled extensions for a GPU.
host: final: _prev:
let
  inherit (final) lib runCommand;

  pythonVersion = lib.versions.majorMinor host.python.version;
  sitePackages = "lib/python${pythonVersion}/site-packages";

  standIn =
    pname: version: script:
    runCommand "stand-in-${pname}" { inherit pname version; } "mkdir -p $out/${sitePackages}\n${script}";
  empty = pname: standIn pname "0" "";

  # A library that lets our extension link and load. Its functions do nothing.
  idle =
    file: functions:
    "echo '${toString (map (name: "long ${name}(void) { return 0; }") functions)}' | ${final.stdenv.cc}/bin/cc -shared -x c - -o ${file}";

  # What it links is loaded with this machine's C library, which is older than the compiler's.
  clang = final.writeShellScript "clang++" ''
    [[ " $* " == *" -shared "* ]] && set -- "$@" -L"''${0%/llvm/bin/*}/lib" -nodefaultlibs -l:libc_nonshared.a
    exec ${host.hip.compiler} "$@"
  '';
in
{
  pkgsRocm = final;

  python3 = standIn "python" host.python.version "install -d $out/bin; ln -s ${host.python.program} $out/bin" // {
    inherit pythonVersion sitePackages;
    interpreter = host.python.program;
    pkgs = final.python3Packages;
  };

  python3Packages =
    lib.genAttrs [ "amdsmi" "setuptools" "triton" ] empty
    // lib.genAttrs [ "torchaudio" "torchvision" ] (
      name: standIn name "0" "ln -s ${host.media}/${name}* $out/${sitePackages}"
    )
    // {
      # torch's CPU wheel with none of its dependencies, which the lock must then supply.
      torch =
        standIn "torch" host.torch.version ''
          ln -s ${host.torch.folder}/{functorch,torch,torchgen,torch-*.dist-info} $out/${sitePackages}
        ''
        // {
          # GCC 12 lacks this flag.
          stdenv = final.addAttrsToDerivation { hardeningDisable = [ "strictflexarrays1" ]; } final.stdenv;
          cxxdev = empty "cxxdev";
        };
    };

  # The compiler and the headers are Debian's, so the kernel checks really run. The runtime does nothing.
  rocmPackages =
    lib.genAttrs [ "aotriton" "hipblas" "hipblas-common" "hipcc" "hipcub" "rccl" "rocprim" "rocthrust" ] empty
    // {
      clr = standIn "clr" "7.2.0" ''
        mkdir -p $out/llvm/bin
        ${idle "$out/lib/libtorch_hip.so" [ "aoti_torch_get_current_cuda_stream" ]}
        ${idle "$out/lib/libamdhip64.so" [
          "__hipPopCallConfiguration"
          "__hipPushCallConfiguration"
          "__hipRegisterFatBinary"
          "__hipRegisterFunction"
          "__hipUnregisterFatBinary"
          "hipGetDevice"
          "hipGetDevicePropertiesR0600"
          "hipGetErrorString"
          "hipGetLastError"
          "hipLaunchKernel"
        ]}
        ln -s ${host.hip.rocm}/{include,share} $out
        ln -s ${host.hip.bin}/{ld.lld,llvm-*,clang-offload-bundler} $out/llvm/bin
        install ${clang} $out/llvm/bin/clang++
      '';
      llvm.llvm = empty "llvm";
      rocm-device-libs = standIn "rocm-device-libs" "0" ''
        mkdir $out/amdgcn
        ln -s ${host.hip.deviceLibraries} $out/amdgcn/bitcode
      '';
    };

  # In the recipe of a GPU's kernels it compiles nothing: each module is empty, and beside them is the CPU's.
  cmake = final.writeShellScriptBin "cmake" ''
    case "$name $1" in
      "vllm-kernels-"*" --install")
        install -Dt $out/vllm ${host.extensions}/_C_AVX2.abi3.so
        touch $out/vllm/$6.py ;;
      "vllm-kernels-"*) ;;
      *) exec ${host.hip.cmake} "$@" ;;
    esac
  '';
}
