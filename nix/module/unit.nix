# What every systemd service of ours has, in NixOS's form. `name` is its user's and its folders'.
{
  lib,
  name,
  onGpu,
  gpus ? null,
}:
let
  device =
    gpu: if lib.hasPrefix "renderD" gpu then "/dev/dri/${gpu}" else "/dev/dri/by-path/pci-${lib.toLower gpu}-render";
  devices = [ "/dev/kfd" ] ++ (if gpus == null then [ "char-drm" ] else map device gpus);
  needs = [ "network-online.target" ] ++ lib.optional onGpu "modprobe@amdgpu.service";
in
{
  wantedBy = [ "multi-user.target" ];
  wants = needs;
  after = needs;
  startLimitIntervalSec = 0;

  environment = {
    HOME = "/var/cache/${name}"; # Triton, torch, MIOpen and vLLM keep what they compile under it.
    HF_HOME = "/var/lib/${name}";
    HSA_DISABLE_COREDUMP_ON_EXCEPTION = "1"; # A dump of the GPU's memory holds the prompts.
  };

  serviceConfig = import ./hardening.nix // {
    # It counts as started at once, so that no boot waits for a model. The launcher stops a start that hangs.
    Type = "exec";
    TimeoutStopSec = 90;
    KillMode = "mixed"; # vLLM stops its own workers.

    Restart = "always";
    RestartPreventExitStatus = 2; # A wrong call stays wrong.
    RestartSec = 15; # RestartSteps would make the delay grow, but systemd never shrinks it again.

    # Not DynamicUser, whose cache folder can be mounted noexec: Triton loads its launchers from there.
    User = name;
    Group = name;
    StateDirectory = name;
    StateDirectoryMode = "0700";
    CacheDirectory = name;
    CacheDirectoryMode = "0700";
    WorkingDirectory = "/var/lib/${name}";
    ReadWritePaths = lib.optional onGpu "-${(import ./cards.nix).folder}";

    PrivateDevices = !onGpu;
    DevicePolicy = "closed";
    DeviceAllow = lib.optionals onGpu (map (path: "${path} rw") devices);
    SupplementaryGroups = lib.optional onGpu "render";
    LimitCORE = 0;
    LimitMEMLOCK = "infinity"; # ROCm pins host memory.
    LimitNOFILE = 65535;
  };
}
