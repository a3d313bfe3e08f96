# A layer: a prefix with a site-packages folder and scripts, which mkEnvironment stacks with others.
# `installPhase` can call `pipInstall`. Python's own pip does the work, so no nixpkgs Python package is needed.
{ stdenv, python }:
attrs:
stdenv.mkDerivation (
  attrs
  // {
    dontConfigure = true;
    dontBuild = true;
    dontStrip = true;
    dontPatchShebangs = true; # mkEnvironment gives each script its interpreter.
    dontPatchELF = true;

    installPhase = ''
      export HOME=$NIX_BUILD_TOP
      ${python.interpreter} -m venv "$HOME/pip"
      pipInstall() {
        "$HOME/pip/bin/python" -m pip install --prefix "$out" --no-index --no-deps --no-build-isolation \
          --ignore-installed --no-cache-dir --no-warn-script-location --disable-pip-version-check "$@"
      }
      ${attrs.installPhase}
      runHook postInstall
    '';
  }
)
