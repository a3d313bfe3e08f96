# An instance's systemd service. `after` names the instances on its GPU that start before it.
{
  pkgs,
  after ? [ ],
}:
name: instance:
let
  inherit (pkgs) lib;
  unit = "vllm-gfx-${name}";
  commands = import ./commands.nix { inherit pkgs; } name instance;
  onGpu = instance.targets != [ "cpu" ];

  device =
    gpu: if lib.hasPrefix "renderD" gpu then "/dev/dri/${gpu}" else "/dev/dri/by-path/pci-${lib.toLower gpu}-render";
  devices = [ "/dev/kfd" ] ++ (if instance.gpus == null then [ "char-drm" ] else map device instance.gpus);

  drain = lib.findFirst (value: value != null) 0 (map (key: instance.settings.${key} or null) [ "shutdown-timeout" "shutdown_timeout" ]);
  credential = option: file: "${option}:${lib.replaceStrings [ "%" ] [ "%%" ] file}";
  needs = [ "network-online.target" ] ++ lib.optional onGpu "modprobe@amdgpu.service";
in
{
  description = "vLLM server ${name}";
  wantedBy = [ "multi-user.target" ];
  wants = needs;
  # vLLM measures the free memory as it starts, and another start meanwhile would spoil that.
  after = needs ++ map (other: "vllm-gfx-${other}.service") after;
  startLimitIntervalSec = 0; # The delay between restarts grows instead.

  environment = {
    HOME = "/var/cache/${unit}"; # Triton, torch, MIOpen and vLLM keep what they compile under it.
    HF_HOME = "/var/lib/${unit}";
  };

  serviceConfig = import ./hardening.nix // {
    Type = "exec";
    ExecStart = commands.serve;
    # The unit counts as started only when this has ended. A worker has no HTTP port to ask.
    ExecStartPost = lib.optional (instance.cluster.rank == 0) commands.ready;
    TimeoutStartSec = instance.startTimeout;
    TimeoutStopSec = 90 + lib.toInt (toString drain);
    KillMode = "mixed"; # vLLM stops its own workers.

    Restart = "always";
    RestartPreventExitStatus = 2; # A wrong call stays wrong.
    RestartSec = 5;
    RestartSteps = 6;
    RestartMaxDelaySec = 300;

    # Not DynamicUser, whose cache folder can be mounted noexec: Triton loads its launchers from there.
    User = unit;
    Group = unit;
    StateDirectory = unit;
    StateDirectoryMode = "0700";
    CacheDirectory = unit;
    CacheDirectoryMode = "0700";
    WorkingDirectory = "/var/lib/${unit}";
    LoadCredential = lib.mapAttrsToList credential (import ./credentials.nix lib instance);

    PrivateDevices = !onGpu;
    DevicePolicy = "closed";
    DeviceAllow = lib.optionals onGpu (map (path: "${path} rw") devices);
    SupplementaryGroups = lib.optional onGpu "render";
    LimitMEMLOCK = "infinity"; # ROCm pins host memory.
    LimitNOFILE = 65535;
  };
}
