# A layer built from a Python source tree, with the lock's build tools and `buildLayers` importable.
{
  lib,
  mkLayer,
  python,
  wheels,
}:
{
  buildLayers ? [ ],
  ...
}@attrs:
mkLayer (
  removeAttrs attrs [ "buildLayers" ]
  // {
    installPhase = ''
      export PYTHONPATH=${lib.makeSearchPath python.sitePackages ([ wheels.build ] ++ buildLayers)}
      pipInstall .
    '';
  }
)
