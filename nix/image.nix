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
  ];
  # Copies, since containerd 2.2.0 and 2.2.1 refuse an /etc/passwd or /etc/group that is an absolute link.
  extraCommands = ''
    install -Dm444 -t etc ${users}/etc/{passwd,group,nsswitch.conf}
    install -d -m 1777 tmp .${home}
  '';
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
      "HSA_DISABLE_COREDUMP_ON_EXCEPTION=1" # A dump of the GPU's memory holds the prompts.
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
