# A nixpkgs that builds with no binary cache. Its recipes, hooks and wrappers are nixpkgs' own, and its binaries are
# those at the paths in `host`, which dev/setup/rehearsal.py finds.
host:
let
  stages =
    {
      lib,
      localSystem,
      config,
      overlays,
      ...
    }:
    let
      call = path: import "${host.nixpkgs}/pkgs/${path}";
      shell = "${host.tools}/bash/bin/bash";

      # Those of pkgs/stdenv/generic/common-path.nix.
      common = lib.splitString " " "coreutils findutils diffutils gnused gnugrep gawk gnutar gzip bzip2 gnumake bash gnupatch xz file";
      stdenvWith =
        more:
        call "stdenv/generic" { defaultConfig = config; } (
          {
            inherit shell;
            buildPlatform = localSystem;
            hostPlatform = localSystem;
            targetPlatform = localSystem;
            initialPath = map (name: "${host.tools}/${name}") common;
            preHook = "export NIX_ENFORCE_PURITY="; # The C library is outside the store.
            cc = null;
            fetchurlBoot = null;
          }
          // more
        );
      stdenvNoCC = stdenvWith { };
      make = name: buildCommand: stdenvNoCC.mkDerivation { inherit name buildCommand; };

      gcc = make "host-gcc" ''
        mkdir -p $out/bin
        ln -s ${host.system}/usr/bin/{addr2line,ar,as,c++filt,ld,nm,objcopy,objdump,ranlib,readelf,size,strings,strip} $out/bin
        for name in gcc g++ cpp; do
          printf '%s\n' '#!${shell}' "exec ${host.system}/usr/bin/$name-${host.gcc} --sysroot=${host.system} \"\$@\"" > $out/bin/$name
          chmod +x $out/bin/$name
        done
      '';
      native = {
        inherit lib stdenvNoCC;
        nativeTools = true;
        nativeLibc = true;
        nativePrefix = "${gcc}";
        expand-response-params = "";
        runtimeShell = shell;
      };
      bintools = call "build-support/bintools-wrapper" (native // { name = "bintools"; });
      cc = call "build-support/cc-wrapper" (
        native
        // {
          inherit bintools;
          name = "cc";
        }
      );

      patchelf = make "host-patchelf" ''
        cp -r --no-preserve=mode ${host.tools}/patchelf $out
        install -D ${/. + host.nixpkgs + "/pkgs/development/tools/misc/patchelf/setup-hook.sh"} $out/nix-support/setup-hook
      '';
      fetchurl = call "build-support/fetchurl" {
        inherit lib stdenvNoCC;
        inherit (config) hashedMirrors rewriteURL;
        curl = null; # Nothing is downloaded: the store is given each file first.
      };
    in
    [
      (_: {
        __raw = true;
        stdenv = stdenvNoCC;
      })
      (_: {
        inherit config overlays;
        stdenv = stdenvWith {
          inherit cc;
          fetchurlBoot = fetchurl;
          extraNativeBuildInputs = [ patchelf ];
          overrides = _: _: { inherit fetchurl patchelf; };
        };
      })
    ];
in
import host.nixpkgs {
  system = "x86_64-linux";
  config = { };
  overlays = map (file: import file host) [
    ./tools.nix
    ./python.nix
    ./rocm.nix
  ];
  stdenvStages = stages;
}
