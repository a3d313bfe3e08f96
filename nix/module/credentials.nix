# The secret files that an instance names.
lib: name: instance:
let
  files = lib.filterAttrs (_: file: file != null) {
    inherit (instance) apiKeyFile hfTokenFile;
    inherit (instance.cluster) rayTokenFile;
  };
  # Several instances share llama-swap's unit.
  id = option: if instance.llamaSwap then "${name}-${option}" else option;
in
{
  # Each one's name in $CREDENTIALS_DIRECTORY, by option.
  ids = lib.mapAttrs (option: _: id option) files;
  forSystemd = lib.mapAttrsToList (option: file: "${id option}:${lib.replaceStrings [ "%" ] [ "%%" ] file}") files;
}
