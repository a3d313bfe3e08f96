# Ordinary tools and libraries, as links to this machine's.
host: final: prev:
let
  inherit (prev) lib;

  links =
    folder: name: files:
    final.runCommand "host-${name}" { meta.mainProgram = name; } ''
      mkdir -p $out/${folder}
      ${lib.concatLines (lib.mapAttrsToList (file: path: "ln -s ${path} $out/${folder}/${file}") files)}
    '';
  libraries = name: files: links "lib" name (lib.genAttrs files (file: "$(/usr/bin/gcc -print-file-name=${file})"));

  # Only the C library's own files, so that auto-patchelf misses whatever a recipe does not name.
  libc = libraries "libc" host.libc;
  bintools = final.runCommand "host-bintools" { } ''
    mkdir -p $out/nix-support
    echo /lib64/ld-linux-x86-64.so.2 > $out/nix-support/dynamic-linker
    echo ${libc} > $out/nix-support/orig-libc
  '';
in
lib.mapAttrs (links "bin") host.programs
// lib.mapAttrs libraries {
  libdrm = [ "libc.so.6" ];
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
      cc = libraries "gcc" [
        "libgcc_s.so.1"
        "libstdc++.so.6"
      ];
    };
  };

  lndir = final.writeShellScriptBin "lndir" ''cp -rsn --no-preserve=mode "$2/." "$3"''; # After -silent.

  # nixpkgs' own hook and script.
  autoPatchelfHook = prev.autoPatchelfHook.override { bintools = final.patchelf; };
  auto-patchelf = final.writeShellScriptBin "auto-patchelf" ''
    NIX_BINTOOLS=${bintools} PYTHONPATH=${host.elftools} exec ${host.python.program} \
      ${prev.auto-patchelf.src}/auto-patchelf.py "$@"
  '';
}
