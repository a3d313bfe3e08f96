# The secret files that an instance names, by option.
lib: instance:
lib.filterAttrs (_: file: file != null) {
  inherit (instance) apiKeyFile hfTokenFile;
  inherit (instance.cluster) rayTokenFile;
}
