# Ordinary tools and libraries. Each is a store path that links to the programs of its Debian or conda-forge twin.
host: final: prev:
let
  inherit (prev) lib;

  programs =
    name: pattern:
    final.runCommand "host-${name}" { meta.mainProgram = name; } ''
      mkdir -p $out/bin
      ln -s ${pattern} $out/bin
    '';
  libraries =
    name: files:
    final.runCommand "host-${name}" { } ''
      mkdir -p $out/lib
      cd ${host.libraries}
      cp ${toString files} $out/lib
    '';
  tools = lib.genAttrs host.toolNames (name: programs name "${host.tools}/${name}/bin/*");

  # Its lib/ has only the C library, so auto-patchelf misses whatever a recipe does not name.
  bintools = final.runCommand "host-bintools" { } ''
    mkdir -p $out/nix-support
    ln -s ${host.tools}/libc $out/lib
    echo ${host.libraries}/ld-linux-x86-64.so.2 > $out/nix-support/dynamic-linker
    echo $out > $out/nix-support/orig-libc
  '';
in
removeAttrs tools [ "patchelf" ]
// lib.genAttrs host.linters (name: programs name "${host.conda}/bin/${name}")
// lib.mapAttrs libraries {
  libgcc = [
    "libgcc_s.so.1"
    "libgomp.so.1"
    "libstdc++.so.6"
  ];
  numactl = [ "libnuma.so.1" ];
  zlib = [ "libz.so.1" ];
}
// {
  bashInteractive = final.bash;
  bashNonInteractive = final.bash // {
    shellPath = "/bin/bash";
  };

  stdenv = prev.stdenv // {
    cc = prev.stdenv.cc // {
      cc = final.libgcc;
    };
  };

  gitMinimal = final.writeShellScriptBin "git" ''
    GIT_EXEC_PATH=${host.system}/usr/lib/git-core exec ${tools.gitMinimal}/bin/git "$@"
  '';

  # The recipes call CMake themselves, so of its set-up hook they use only the search path.
  cmake = final.runCommand "host-cmake" { meta.mainProgram = "cmake"; } ''
    mkdir -p $out/bin $out/nix-support
    ln -s ${if host.whole then "${tools.cmake}/bin/cmake" else final.replaceVarsWith {
      src = ./quick-cmake.sh;
      name = "cmake";
      dir = "bin";
      isExecutable = true;
      replacements.cmake = "${tools.cmake}/bin/cmake";
    } + "/bin/cmake"} $out/bin
    cat > $out/nix-support/setup-hook <<'HOOK'
    addCMakeParams() { addToSearchPath CMAKE_PREFIX_PATH "$1"; }
    addEnvHooks "$targetOffset" addCMakeParams
    HOOK
  '';

  lndir = final.writeShellScriptBin "lndir" ''cp -rsn --no-preserve=mode "$2/." "$3" || true''; # It passes over a clash.

  # nixpkgs' own hook and script.
  autoPatchelfHook = prev.autoPatchelfHook.override { bintools = final.patchelf; };
  auto-patchelf = final.writeShellScriptBin "auto-patchelf" ''
    NIX_BINTOOLS=${bintools} PYTHONPATH=${host.torch} exec ${final.python3.interpreter} \
      ${prev.auto-patchelf.src}/auto-patchelf.py "$@"
  '';
}
