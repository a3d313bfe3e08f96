# A build of Triton, once it has compiled a kernel for each target. It is apart from that build, so that another list
# of targets does not compile Triton again.
{
  lib,
  runCommand,
  gfx,
  python,
  targets,
  tritonBuild,
}:
runCommand "triton-${tritonBuild.version}"
  {
    pname = "triton";
    inherit (tritonBuild) version;
    meta.license = lib.licenses.mit;
  }
  ''
    mkdir -p $out/${python.sitePackages}
    ln -s ${tritonBuild}/${python.sitePackages}/* $out/${python.sitePackages}
    HOME=$NIX_BUILD_TOP PYTHONPATH=$out/${python.sitePackages} ${python.interpreter} -P ${./compile.py} \
      ${lib.concatMapStringsSep " " (name: "${name}:${toString gfx.targets.${name}.wave}") (lib.remove "cpu" targets)}
  ''
