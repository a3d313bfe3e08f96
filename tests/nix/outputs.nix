# The flake's outputs for a nixpkgs checkout, without the minute that copying it to the store takes.
nixpkgs: rec {
  pkgs = import nixpkgs {
    system = "x86_64-linux";
    config = { };
    overlays = [ ];
  };
  inherit (pkgs) lib;

  inputs.nixpkgs = {
    inherit lib;
    outPath = nixpkgs;
    legacyPackages.x86_64-linux = pkgs;
  };
  flakeWith = more: folder: lib.fix (self: (import (/. + folder + "/flake.nix")).outputs (inputs // more // { inherit self; }));
  flakeAt = flakeWith { };
  flake = flakeAt (toString ../..);
  stack = arguments: flake.lib.mkStack ({ inherit pkgs; } // arguments);

  # A whole NixOS configuration with these instances.
  nixos =
    instances:
    (pkgs.nixos {
      imports = [ flake.nixosModules.default ];
      services.vllm-gfx = { inherit instances; };
      boot.loader.grub.enable = false;
      documentation.enable = false;
      fileSystems."/" = {
        device = "none";
        fsType = "tmpfs";
      };
      system.stateVersion = lib.trivial.release;
    }).config;
}
