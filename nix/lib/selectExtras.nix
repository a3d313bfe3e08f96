# Some of nixpkgs' Python packages with all that they depend on, less the projects that an environment has already.
{
  packages,
  provided, # Names of projects.
}:
let
  inherit (builtins) elem filter;

  upper = builtins.genList (index: builtins.substring index 1 "ABCDEFGHIJKLMNOPQRSTUVWXYZ_.") 28;
  lower = builtins.genList (index: builtins.substring index 1 "abcdefghijklmnopqrstuvwxyz--") 28;
  canonical = builtins.replaceStrings upper lower;
  isProvided = package: elem (canonical (package.pname or package.name)) (map canonical provided);

  keyed = some: map (package: { key = package.outPath; inherit package; }) (filter (each: !isProvided each) some);
  closure = builtins.genericClosure {
    startSet = keyed packages;
    operator = { package, ... }: keyed (filter (each: each ? pythonModule) (package.propagatedBuildInputs or [ ]));
  };
in
rec {
  named = filter (package: !isProvided package) packages;
  dependencies = filter (package: !elem package.outPath (map toString named)) (map (each: each.package) closure);
  ignored = map (package: package.pname or package.name) (filter isProvided packages);
}
