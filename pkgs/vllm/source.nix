# vLLM's source, an archive or a folder, with some patches applied with no fuzz.
{
  lib,
  runCommand,
}:
{
  name,
  src,
  patches,
  onlyCompiled ? false, # The tree is for CMake, and may lack the Python that a patch also changes.
}:
let
  # The whole tree is built too, and fails there if a patch does not apply.
  apply = patch: ''
    echo applying ${lib.escapeShellArg patch.name}
    patch -p${toString patch.strip} --fuzz=0 --force --no-backup-if-mismatch -i ${patch.diff} || ${
      if onlyCompiled then "true" else "refuse ${lib.escapeShellArg patch.name}"
    }
  '';
in
runCommand name { } ''
  refuse() {
    echo "vllm-gfx: the patch $1 does not apply. If it is one of ours, mkStack's withoutPatches leaves it out."
    exit 1
  }
  mkdir $out
  cd $out
  if [ -d ${src} ]; then
    cp -r ${src}/. .
    chmod -R u+w .
  else
    tar -xf ${src} --no-same-owner --strip-components=1
  fi
  test -f CMakeLists.txt || { echo "vllm-gfx: ${src} has no CMakeLists.txt, so it is not vLLM's source."; exit 1; }
  ${lib.concatMapStrings apply patches}
''
