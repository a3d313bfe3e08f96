# Hands instances to nixpkgs' services.llama-swap, which starts each as a child process when a request names it.
{
  lib,
  pkgs,
  instances,
  sharing,
}:
let
  name = "vllm-gfx";
  onGpu = lib.any (instance: instance.targets != [ "cpu" ]) (lib.attrValues instances);
  ours = import ./unit.nix { inherit lib name onGpu; };

  model =
    name: instance:
    let
      commands = import ./commands.nix { inherit pkgs; sharing = sharing.${name}; } name instance;
    in
    {
      cmd = "${commands.serve} --port \${PORT}";
      useModelName = name; # For a request that names an alias.
      proxy = "http://127.0.0.1:\${PORT}";
    };
in
{
  services.llama-swap = {
    enable = true;
    settings = {
      models = lib.mapAttrs model instances;
      # llama-swap would stop a download too. The launcher stops a start that hangs, after startTimeout.
      healthCheckTimeout = lib.mkDefault (7 * 24 * 3600);
    };
  };

  systemd.services.llama-swap = {
    inherit (ours) wants after environment;
    serviceConfig =
      # nixpkgs' unit forbids these, and the engine needs them.
      lib.mapAttrs (_: lib.mkForce) {
        DynamicUser = false;
        MemoryDenyWriteExecute = false;
        inherit (ours.serviceConfig) RestrictAddressFamilies WorkingDirectory;
      }
      // lib.getAttrs [
        "CacheDirectory"
        "CacheDirectoryMode"
        "Group"
        "LimitCORE"
        "LimitMEMLOCK"
        "LimitNOFILE"
        "ReadWritePaths"
        "StateDirectory"
        "StateDirectoryMode"
        "SupplementaryGroups"
        "User"
      ] ours.serviceConfig
      // {
        LoadCredential = lib.concatLists (
          lib.mapAttrsToList (name: instance: (import ./credentials.nix lib name instance).forSystemd) instances
        );
      };
  };

  users.groups.${name} = { };
  users.users.${name} = {
    isSystemUser = true;
    group = name;
  };
}
