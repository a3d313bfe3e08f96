# A script for `nix run`, which gives its arguments to `command`. The build ends by running it with --help.
{
  lib,
  runtimeShell,
  writeTextFile,
}:
{
  name,
  description,
  command,
  setup ? "", # Shell code that runs before the command.
  loads ? [ ], # What load.py loads as well, in the `python` that `setup` puts on PATH.
}:
writeTextFile {
  inherit name;
  executable = true;
  destination = "/bin/${name}";
  text = ''
    #!${runtimeShell}
    ${setup}
    exec ${command} "$@"
  '';
  checkPhase = ''
    export HOME=$NIX_BUILD_TOP PYTHONDONTWRITEBYTECODE=1
    $out/bin/${name} --help > /dev/null
    ${lib.optionalString (loads != [ ]) "(${setup}\npython -P ${./load.py} ${lib.escapeShellArgs loads})"}
  '';
  meta = {
    inherit description;
    mainProgram = name;
  };
}
