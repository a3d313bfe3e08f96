# A virtual environment over some layers, and wrappers for its commands.
#
# Only each layer's own site-packages is on the path, never what it propagates, so nixpkgs' torch brings
# neither its Triton nor its NumPy. Since sys.executable is the environment's, a child process sees the same
# packages with no PYTHONPATH.
{
  lib,
  runCommand,
  runtimeShell,
  writeText,
  python,
}:
{
  name,
  layers,
  optionalLayers ? [ ], # After the others. One with nothing for this Python is passed over.
  commands,
  loads, # The build ends by giving each of these lists of modules to load.py.
  variables ? { }, # Always set. One that is null is unset.
  programs ? [ ], # First on PATH.
  setup ? "", # Shell code that runs before each command.
  through ? (_: ""), # For a command's name, the program that starts it. It may name $venv.
  postBuild ? "",
  passthru ? { },
  meta ? { },
}:
let
  # A host's libraries, such as those of /opt/rocm, must not replace ours.
  cleared = {
    LD_LIBRARY_PATH = null;
    PYTHONHOME = null;
  };
  assign = key: value: if value == null then "unset ${key}" else "export ${key}=${lib.escapeShellArg value}";
  prelude = writeText "${name}-variables" ''
    ${lib.concatLines (lib.mapAttrsToList assign (cleared // variables))}
    ${lib.optionalString (programs != [ ]) "export PATH=${lib.makeBinPath programs}\${PATH:+:$PATH}"}
    ${setup}
  '';
in
runCommand name { inherit passthru meta; } ''
  venv=$out/libexec/venv
  ${python.interpreter} -m venv --without-pip $venv
  rm $venv/bin/[aA]ctivate*

  for layer in ${toString layers}; do
    test -d $layer/${python.sitePackages} || { echo "$layer has nothing for Python ${python.pythonVersion}"; exit 1; }
  done
  for layer in ${toString (layers ++ optionalLayers)}; do
    test -d $layer/${python.sitePackages} || continue
    echo $layer/${python.sitePackages} >> $venv/${python.sitePackages}/layers.pth
    for script in $layer/bin/*; do
      copy=$venv/bin/''${script##*/}
      if [ ! -f $script ] || [ -e $copy ]; then
        continue
      elif head -c 256 $script | head -n 1 | grep -aq '^#!.*python'; then
        sed "1c #!$venv/bin/python" $script > $copy
        chmod +x $copy
      else
        ln -s $script $copy
      fi
    done
  done

  mkdir $out/bin
  wrap() {
    test -x $venv/bin/$1 || { echo "no layer has the command $1"; exit 1; }
    printf '%s\n' '#!${runtimeShell}' '. ${prelude}' "export PATH=$venv/bin\''${PATH:+:\$PATH}" \
      "exec $2 $venv/bin/$1 \"\$@\"" > $out/bin/$1
    chmod +x $out/bin/$1
  }
  ${lib.concatMapStrings (command: "wrap ${command} \"${through command}\"\n") commands}
  ${postBuild}
  export HOME=$NIX_BUILD_TOP
  ${lib.concatMapStrings (names: "(. ${prelude}; $venv/bin/python -I ${./load.py} ${lib.escapeShellArgs names})\n") loads}
''
