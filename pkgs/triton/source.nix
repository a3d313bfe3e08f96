# Triton from its release's commit, by nixpkgs' recipe.
#
# That recipe's patches are for its own version. They find NVIDIA's tools, and keep setup.py from downloading, which
# 3.8 has variables for. So they are left out, and the user's take their place.
{
  lib,
  nlohmann_json,
  writeShellScript,
  fetchCommit,
  gfx,
  platform,
  python,
  tritonLlvm,
  tritonPatches,
}:
let
  # CMake wants a clang for the run-time library of GSan, a sanitizer for NVIDIA's GPUs. This leaves that library empty.
  withoutGsan = writeShellScript "without-gsan" ''
    while (($#)); do
      if [ "$1" = -o ]; then : > "$2"; fi
      shift
    done
  '';
in
(platform.python3Packages.triton.override {
  cudaSupport = false;
  llvm = tritonLlvm;
}).overrideAttrs
  (old: {
    inherit (gfx.pins.triton-source) version;
    src = fetchCommit gfx.pins.triton-source;
    patches = tritonPatches;
    postPatch = "";

    # pyproject.toml asks for CMake below 4.
    pypaBuildFlags = old.pypaBuildFlags or [ ] ++ [ "--skip-dependency-check" ];

    env = old.env // {
      JSON_SYSPATH = "${lib.getInclude nlohmann_json}";
      LLVM_SYSPATH = "${tritonLlvm}";
      NIX_CFLAGS_COMPILE = "-Wno-error"; # Triton sets -Werror, and nixpkgs' GCC is newer than its makers'.
      TRITON_APPEND_CMAKE_ARGS = "-DTRITON_GSAN_CLANGXX=${withoutGsan}";
      TRITON_BUILD_PROTON = "OFF";
      TRITON_OFFLINE_BUILD = "ON";
    };

    # The first three are for Triton's own tests, and refer to the build's folder.
    postInstall = ''
      rm -rf $out/${python.sitePackages}/triton/{FileCheck,instrumentation,plugins}
      ${python.interpreter} ${./isolate.py} $out/${python.sitePackages}/triton/_C/libtriton.so
    '';
    doInstallCheck = false;
    requiredSystemFeatures = [ "big-parallel" ];
    meta = removeAttrs old.meta [ "changelog" ];
  })
