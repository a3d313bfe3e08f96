# Each ROCm package is a store path of its own, with Debian's files in nixpkgs' layout. The compiler and the HIP
# runtime are real. The libraries that vLLM never calls, such as rocBLAS, are empty files.
host: final: _prev:
let
  inherit (final) lib runCommand;
  version = host.rocmVersion;

  # Debian's libraries are one folder deeper than nixpkgs'.
  fromDebian =
    pname: debian: script:
    runCommand "stand-in-${pname}" { inherit pname version; } ''
      cp -r --no-preserve=mode ${host.rocm}/${debian}/usr $out
      cd $out
      rm -rf share/{doc,lintian,man}
      if [ -d lib/x86_64-linux-gnu ]; then
        mv lib/x86_64-linux-gnu/* lib
        rmdir lib/x86_64-linux-gnu
        find lib -name '*.cmake' -exec sed -i -e 's|lib/x86_64-linux-gnu|lib|g' -e 's|/\.\./\.\./\.\./\.\./|/../../../|' \
          -e '0,/^get_filename_component(\w*_PREFIX "''${\w*_PREFIX}" PATH)/{//d}' {} +
        for file in $(readlink lib/*.so) $(grep -rhoP 'IMPORTED_LOCATION\w* "[^/]*/lib/\K[^"]*' lib); do
          if [ -e ${host.libraries}/$file ]; then
            install ${host.libraries}/$file lib/$file
            patchelf --force-rpath --set-rpath '$ORIGIN:${host.libraries}' lib/$file
          else
            touch lib/$file
          fi
        done
      fi
      ${script}
    '';

  # Like nixpkgs' it is not wrapped, so it sees none of a recipe's inputs.
  hipClang = runCommand "host-hip-clang" { } ''
    mkdir -p $out/bin
    ln -s ${host.llvm}/bin/* $out/bin
    for name in clang clang++; do
      rm $out/bin/$name
      printf '%s\n' '#!${final.runtimeShell}' \
        "exec ${host.llvm}/bin/$name --start-no-unused-arguments --sysroot=${host.system} --ld-path=${host.llvm}/bin/ld.lld --end-no-unused-arguments \"\$@\"" > $out/bin/$name
      chmod +x $out/bin/$name
    done
  '';

  finishes = with packages; {
    clr = ''
      ln -s ${hipClang} llvm
      ln -s ${rocm-core}/include/* include
      mkdir bin nix-support
      ln -s ${hipcc}/bin/* ${host.system}/usr/bin/{rocminfo,rocm_agent_enumerator} bin
      ln -s ${hipClang}/bin/clang++ bin/amdclang++
      echo ${rocm-core} ${rocm-device-libs} ${rocm-comgr} ${rocm-runtime} > nix-support/propagated-build-inputs
      echo export HIP_PATH=$out HIP_PLATFORM=amd HIP_DEVICE_LIB_PATH=${rocm-device-libs}/amdgcn/bitcode \
        NIX_CC_USE_RESPONSE_FILE=0 HIP_CLANG_PATH=${hipClang}/bin HSA_PATH=${rocm-runtime} > nix-support/setup-hook
    '';
    hipcc = ''
      chmod +x bin/*
      patchelf --set-interpreter ${host.libraries}/ld-linux-x86-64.so.2 --force-rpath --set-rpath ${host.libraries} bin/*
    '';
    rocm-device-libs = "mv lib/llvm-*/lib/clang/*/amdgcn . && rm -r lib";
  };
  packages = lib.mapAttrs (name: debian: fromDebian name debian (finishes.${name} or "")) host.rocmPackages;
  empty = pname: runCommand "stand-in-${pname}" { inherit pname version; } "mkdir $out";
in
{
  libdrm = fromDebian "libdrm" "libdrm-dev" ''sed -i "s|^prefix=.*|prefix=$out|; s|/x86_64-linux-gnu||" lib/pkgconfig/*'';

  rocmPackages =
    packages
    // lib.genAttrs [ "aotriton" "rccl" ] empty
    // {
      llvm.llvm = runCommand "host-llvm" { } "mkdir -p $out/lib; ln -s ${host.libraries}/libLLVM*.so* $out/lib";

      # torch's rocmtoolkit_joined.
      joined = final.symlinkJoin {
        name = "rocm-merged";
        paths = lib.attrValues (removeAttrs packages [ "hipcc" ]);
        postBuild = "rm -rf $out/nix-support";
      };
    };
}
