# Makes a recipe keep its objects in a second output, as a ccache store. The hack shell runs the same phases on the
# user's source and reads that store, so that it compiles only what was edited.
{ ccache }:
attrs:
let
  env = attrs.env or { } // {
    CCACHE_DEPEND = "1"; # A source that is not in the store is then read once, and not twice.
    CCACHE_NOHASHDIR = "1";
    CCACHE_SLOPPINESS = "include_file_ctime,include_file_mtime,locale,pch_defines,time_macros";
  };
in
attrs
// {
  inherit env;
  outputs = [
    "out"
    "objects"
  ];
  nativeBuildInputs = attrs.nativeBuildInputs or [ ] ++ [ ccache ];
  postPatch = ''
    mkdir $objects
    export HOME=$NIX_BUILD_TOP CCACHE_BASEDIR=$PWD CCACHE_REMOTE_ONLY=1 CCACHE_REMOTE_STORAGE=file:$objects
  '';
  passthru = attrs.passthru or { } // { variables = env; };
}
