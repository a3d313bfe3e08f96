# Triton's own wheel, less NVIDIA's unfree tools and the libraries that only Triton's tests use.
{
  lib,
  gfx,
  installWheels,
  python,
}:
let
  wheel = lib.findFirst (wheel: wheel.name == "triton") null (
    gfx.selectWheels {
      group = "rocm";
      python = python.pythonVersion;
    }
  );
in
installWheels {
  pname = "triton";
  inherit (wheel) version;
  wheels = [ wheel ];
  postInstall = ''
    cd $out/${python.sitePackages}/triton
    rm -r backends/nvidia/{bin,include,lib} instrumentation plugins FileCheck
    ${python.interpreter} ${./isolate.py} _C/libtriton.so
  '';
  meta.license = lib.licenses.mit;
}
