# A nixpkgs that builds with this machine's tools, so that our derivations can be built with no binary cache.
# `host` has the paths that scripts/rehearse found.
host:
import host.nixpkgs {
  system = "x86_64-linux";
  config = { };
  overlays = [
    (import ./tools.nix host)
    (import ./platform.nix host)
  ];
  # The third stage would build xz and patchelf.
  stdenvStages =
    arguments:
    arguments.lib.take 2 (
      import "${host.nixpkgs}/pkgs/stdenv/native" (removeAttrs arguments [ "crossOverlays" ])
    );
}
