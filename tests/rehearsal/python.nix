# Python, and torch as nixpkgs lays it out: in four outputs, with no pybind11 among its headers.
#
# Both torches are PyPI's build for CUDA, whose libraries define what ROCm's do under the same names. ROCm's has the
# headers that torch's own hipify makes, and the CMake files of a build with USE_ROCM.
host: final: _prev:
let
  inherit (final) lib runCommand;

  pythonVersion = lib.versions.majorMinor host.pythonVersion;
  sitePackages = "lib/python${pythonVersion}/site-packages";

  package =
    pname: version: attrs: script:
    runCommand "stand-in-${pname}" ({ inherit pname version; } // attrs) ''
      mkdir -p $out/${sitePackages} $out/nix-support
      printWords $propagatedBuildInputs > $out/nix-support/propagated-build-inputs
      ${script}
    '';
  linked = pname: folders: package pname "0" { } "cd ${host.torch}; ln -s $(realpath ${folders}) $out/${sitePackages}";

  pybind11 = package "pybind11" "0" { } "cp -r ${host.torch}/pybind11/include $out";
  dependencies = linked "torch-dependencies" "filelock fsspec jinja2 markupsafe mpmath networkx packaging sympy typing_extensions.py";

  # What torch's build makes public on its torch_hip target.
  hipOptions = "-D__HIP_PLATFORM_AMD__=1;-DCUDA_HAS_FP16=1;-DUSE_ROCM;-D__HIP_NO_HALF_OPERATORS__=1;-D__HIP_NO_HALF_CONVERSIONS__=1;-DTORCH_HIP_VERSION=702;-DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_HIP;-DHIPBLAS_V2";
  forRocm = ''
    for part in aten/src/ATen c10 torch; do
      cp -r --no-preserve=mode --remove-destination ${host.hipHeaders}/$part include
    done
    mkdir -p include/c10/hip/impl
    cp include/c10/cuda/impl/cuda_cmake_macros.h include/c10/hip/impl/hip_cmake_macros.h
    ln -s libtorch_cuda.so $lib/lib/libtorch_hip.so
    ln -s libc10_cuda.so $lib/lib/libc10_hip.so
    cp -r --no-preserve=mode ${host.torch}/torch/share $dev
    sed -i -e 's/^if(1)/if(OFF)/' -e 's/^if (OFF)/if(ON)/' -e "s|\''${TORCH_INSTALL_PREFIX}/lib|$lib/lib|" \
      $dev/share/cmake/{Caffe2/Caffe2,Torch/Torch}Config.cmake
    sed -i -e "s|\''${_IMPORT_PREFIX}/lib|$lib/lib|" -e 's/torch::cudart/hip::amdhip64/' \
      -e 's/^\(  INTERFACE_COMPILE_DEFINITIONS "\)USE_NVSHMEM;\(.*\)/\1\2\n  INTERFACE_COMPILE_OPTIONS "${hipOptions}"/' \
      $dev/share/cmake/Caffe2/Caffe2Targets*.cmake
    mkdir $cxxdev/nix-support
    echo ${final.rocmPackages.joined} > $cxxdev/nix-support/propagated-build-inputs
  '';

  # nixpkgs' recipe gives Inductor the path of openssl. Only the CPU's torch compiles a model here.
  forCpu = ''
    install ${host.conda}/bin/openssl $lib/openssl
    ${final.patchelf}/bin/patchelf --set-interpreter ${host.libraries}/ld-linux-x86-64.so.2 --force-rpath --set-rpath ${host.tools}/libc:${host.conda}/lib $lib/openssl
    rm _inductor
    cp -rs --no-preserve=mode ${host.torch}/torch/_inductor .
    sed -i "s|\"openssl\"|\"$lib/openssl\"|" _inductor/codecache.py
  '';

  torch =
    isRocm:
    package "torch" host.torchVersion
      {
        outputs = [
          "out"
          "dev"
          "lib"
          "cxxdev"
        ];
        propagatedBuildInputs = [
          dependencies
          pybind11
        ];
        passthru = { inherit (final) stdenv; };
      }
      ''
        mkdir -p $dev/nix-support $lib/lib $cxxdev $out/${sitePackages}/torch
        printWords $out $lib > $dev/nix-support/propagated-build-inputs
        ln -s ${host.torch}/{torch,nvidia/*}/lib/*.so* ${final.libgcc}/lib/lib{gcc_s,std}* ${final.zlib}/lib/* $lib/lib
        cd $out/${sitePackages}
        ln -s ${host.torch}/{functorch,torchgen,torch-*.dist-info} .
        ln -s ${host.torch}/torch/* torch
        cd torch
        rm include lib share
        ln -s $lib/lib lib
        cp -r --no-preserve=mode ${host.torch}/torch/include include
        rm -r include/pybind11
        ${if isRocm then forRocm else forCpu}
        cp -r include $dev
      '';

  packagesFor = isRocm: {
    amdsmi = package "amdsmi" "0" { } "";
    setuptools = linked "setuptools" "setuptools _distutils_hack distutils-precedence.pth";
    torch = torch isRocm;
    torchvision = linked "torchvision" "torchvision*";
    triton = package "triton" "0" { } "";
  };

  python = runCommand "host-python" { version = host.pythonVersion; } ''
    mkdir -p $out/bin $out/nix-support
    for name in python python3 python${pythonVersion}; do ln -s ${host.conda}/bin/python${pythonVersion} $out/bin/$name; done
    substitute ${final.path + "/pkgs/development/interpreters/python/setup-hook.sh"} $out/nix-support/setup-hook \
      --subst-var-by sitePackages ${sitePackages}
  '';
  setFor = isRocm: rec {
    python3Packages = packagesFor isRocm;
    python3 = python // {
      inherit pythonVersion sitePackages;
      interpreter = "${python}/bin/python${pythonVersion}";
      pkgs = python3Packages;
    };
  };
in
setFor false // { pkgsRocm = final // setFor true; }
