# An instance's systemd services: the server, and one that ends when the server has answered.
{
  pkgs,
  sharing ? { },
  isFirewalled ? false,
}:
name: instance:
let
  inherit (pkgs) lib;
  unit = "vllm-gfx-${name}";
  commands = import ./commands.nix { inherit pkgs sharing isFirewalled; } name instance;
  base = onGpu: import ./unit.nix { inherit lib onGpu; inherit (instance) gpus; name = unit; };
  server = base (instance.targets != [ "cpu" ]);
  client = base false;

  # A wrong name must get as far as its assertion.
  serviceOf = name: "vllm-gfx-${lib.strings.sanitizeDerivationName name}.service";
  drain = lib.findFirst (value: value != null) 0 (map (key: instance.settings.${key} or null) [ "shutdown-timeout" "shutdown_timeout" ]);
  LoadCredential = (import ./credentials.nix lib name instance).forSystemd;
in
{
  ${unit} = server // {
    description = "vLLM server ${name}";
    after = server.after ++ map serviceOf (sharing.after or [ ]);
    serviceConfig = server.serviceConfig // {
      ExecStart = commands.serve;
      TimeoutStopSec = server.serviceConfig.TimeoutStopSec + lib.toInt (toString drain);
      inherit LoadCredential;
    };
  };
}
# A worker has no HTTP port to ask.
// lib.optionalAttrs (instance.cluster.rank == 0) {
  "${unit}.ready" = {
    description = "First answer of ${unit}";
    wants = [ (serviceOf name) ];
    after = [ (serviceOf name) ];
    inherit (client) environment;
    serviceConfig = client.serviceConfig // {
      Type = "oneshot";
      ExecStart = commands.ready;
      Restart = "no";
      RemoveIPC = false; # The server has the same user.
      inherit LoadCredential;
    };
  };
}
