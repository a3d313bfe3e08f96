# Some locked wheels as one layer, with their binaries linked to nixpkgs' libraries.
{
  lib,
  pkgs,
  autoPatchelfHook,
  fetchWheel,
  mkLayer,
}:
{ wheels, ... }@attrs:
let
  libraries = lib.importTOML ./libraries.toml;
  package = path: lib.getLib (lib.getAttrFromPath (lib.splitString "." path) pkgs);
in
mkLayer (
  removeAttrs attrs [ "wheels" ]
  // {
    dontUnpack = true;
    nativeBuildInputs = [ autoPatchelfHook ];
    buildInputs = map package (lib.unique (lib.attrValues libraries.nixpkgs));
    autoPatchelfIgnoreMissingDeps = lib.attrNames libraries.absent;

    # pip reads a wheel's tags from its name, which has a hash in front in the store.
    installPhase = ''
      mkdir wheels
      ${lib.concatMapStrings (wheel: "ln -s ${fetchWheel wheel} wheels/${wheel.file}\n") wheels}
      pipInstall wheels/*
    '';

    passthru = attrs.passthru or { } // {
      versions = lib.listToAttrs (map (wheel: lib.nameValuePair wheel.name wheel.version) wheels);
    };
  }
)
