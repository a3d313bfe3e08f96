# A layered container image of the launcher and its engine. It runs as user 1000, or as any other.
{
  lib,
  dockerTools,
  coreutils,
  launcher,
  package,
  targets,
}:
let
  home = "/data";
  users = dockerTools.fakeNss.override {
    extraPasswdLines = [ "vllm:x:1000:1000::${home}:/bin/sh" ];
    extraGroupLines = [ "vllm:x:1000:" ];
  };
in
dockerTools.buildLayeredImage {
  name = "vllm-gfx";
  tag = lib.concatStringsSep "-" targets;
  contents = [
    dockerTools.binSh
    dockerTools.caCertificates
    users
  ];
  extraCommands = "install -d -m 1777 tmp .${home}";
  config = {
    Entrypoint = [ (lib.getExe launcher) ];
    Cmd = [
      "serve"
      "--host=0.0.0.0"
    ];
    User = "1000:1000";
    WorkingDir = home;
    Volumes.${home} = { };
    ExposedPorts."8000/tcp" = { };
    Env = [
      "HOME=${home}"
      "USER=vllm" # torch asks for the user's name, and another id has none in /etc/passwd.
      "VLLM_NO_USAGE_STATS=1"
      "RAY_USAGE_STATS_ENABLED=0"
      "SSL_CERT_FILE=/etc/ssl/certs/ca-bundle.crt"
      "PATH=${
        lib.makeBinPath [
          launcher
          package
          coreutils
        ]
      }:/bin"
    ];
  };
}
