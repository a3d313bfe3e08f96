# Mistakes that are caught while the configuration is evaluated.
{
  lib,
  instances,
  sharing,
  llama-swap,
}:
let
  wildcards = [
    "0.0.0.0"
    "::"
  ];
  isLoopback = host: host == "::1" || lib.toLower host == "localhost" || builtins.match "127([.][0-9]+){3}" host != null;

  # ProtectHome and PrivateTmp hide these from the unit.
  isHidden = value: lib.isString value && builtins.match "(~|/+(home|root|run/+user|tmp|var/+tmp))(/.*)?" value != null;
  hidden = "is in a home or temporary folder, which the unit cannot see; move it to one such as /srv";

  # Settings that an option is for, or that must not be settings at all.
  reserved = {
    allow-no-api-key = "use the option allowNoApiKey";
    api-key = "use apiKeyFile, which keeps it out of the store";
    hf-token = "use hfTokenFile, which keeps it out of the store";
    ssl-certfile = "put a reverse proxy in front for TLS";
    uds = "use host and port";
  }
  // lib.genAttrs [ "host" "model" "port" ] (name: "use the option ${name}")
  // lib.genAttrs [ "master-addr" "master-port" "nnodes" "node-rank" ] (_: "use the cluster options");
  secretVariables = {
    HF_TOKEN = reserved.hf-token;
    HUGGING_FACE_HUB_TOKEN = reserved.hf-token;
    RAY_AUTH_TOKEN = "use cluster.rayTokenFile, which keeps it out of the store";
    VLLM_API_KEY = reserved.api-key;
  };

  # Where an instance listens. A worker opens no fixed port, and llama-swap chooses one.
  sockets =
    { cluster, ... }@instance:
    lib.optionals (cluster.rank == 0 && !instance.llamaSwap) (
      [ { inherit (instance) host port; } ]
      ++ lib.optionals (cluster.nodes > 1) (
        map (offset: {
          host = "0.0.0.0";
          port = cluster.port + offset;
        }) (lib.range 0 1)
      )
    );
  address = socket: if socket.host == "localhost" then "127.0.0.1" else socket.host;
  collide = a: b: a.port == b.port && (address a == address b || lib.elem a.host wildcards || lib.elem b.host wildcards);
  everySocket = lib.concatLists (
    lib.mapAttrsToList (name: instance: lib.imap0 (i: socket: socket // { inherit name i; }) (sockets instance)) instances
  );

  mistakes =
    name:
    { cluster, ... }@instance:
    let
      onCpu = instance.targets == [ "cpu" ];
      settings = map (lib.replaceStrings [ "_" ] [ "-" ]) (lib.attrNames instance.settings);
      variables = lib.attrNames instance.environment;
      misplaced = what: table: names: map (key: "${what}.${key}: ${table.${key}}") (lib.filter (key: table ? ${key}) names);
      mine = lib.filter (socket: socket.name == name) everySocket;
      clashes = socket: lib.filter (other: other != socket && collide socket other) everySocket;
    in
    lib.attrNames (
      lib.filterAttrs (_: wrong: wrong) {
        "the name must be 1 to 22 letters, digits, - or _, since it names a user" =
          builtins.match "[A-Za-z0-9_-]{1,22}" name == null;
        "targets must be GPUs or cpu, not both" = !onCpu && lib.elem "cpu" instance.targets;
        "gpus is set, but the target is cpu" = onCpu && instance.gpus != null;
        "the model must not begin with -" = lib.hasPrefix "-" "${instance.model}";
        "the model ${hidden}" = isHidden instance.model;
        "openFirewall does nothing while host is ${instance.host}" = instance.openFirewall && isLoopback instance.host;
        "host is ${instance.host}, beyond loopback, so set apiKeyFile, or allowNoApiKey to let everybody in" =
          cluster.rank == 0 && !isLoopback instance.host && instance.apiKeyFile == null && !instance.allowNoApiKey;
        "with llamaSwap, the address and the key are set in services.llama-swap; drop host, port, openFirewall and apiKeyFile" =
          instance.llamaSwap
          && (instance.host != "127.0.0.1" || instance.port != 8000 || instance.openFirewall || instance.apiKeyFile != null);
        "llama-swap listens beyond loopback, so set services.llama-swap.settings.apiKeys, or allowNoApiKey" =
          instance.llamaSwap
          && !isLoopback llama-swap.listenAddress
          && llama-swap.settings.apiKeys or [ ] == [ ]
          && !instance.allowNoApiKey;
        "with llamaSwap, name GPUs in environment.HIP_VISIBLE_DEVICES, and not in gpus" =
          instance.llamaSwap && instance.gpus != null;
        "with llamaSwap, the instance's name is the model's; add others to its aliases in services.llama-swap" =
          instance.llamaSwap && lib.elem "served-model-name" settings;
        "llamaSwap cannot start several nodes" = instance.llamaSwap && cluster.nodes > 1;
        "cluster.rank must be below cluster.nodes" = cluster.rank >= cluster.nodes;
        "cluster.head is needed with several nodes" = cluster.nodes > 1 && cluster.head == null;
        "vLLM's CPU engine cannot use Ray" = onCpu && cluster.executor == "ray";
        "Ray on several nodes needs cluster.rayTokenFile, or environment.RAY_AUTH_MODE = \"disabled\"" =
          cluster.nodes > 1
          && cluster.executor == "ray"
          && cluster.rayTokenFile == null
          && lib.toLower (instance.environment.RAY_AUTH_MODE or "") != "disabled";
      }
    )
    ++ sharing.${name}.mistakes
    ++ map (key: "settings.${key} ${hidden}") (lib.attrNames (lib.filterAttrs (_: isHidden) instance.settings))
    ++ misplaced "settings" reserved settings
    ++ misplaced "environment" secretVariables variables
    ++ map (key: "settings.${key}: write it with no - in front") (lib.filter (lib.hasPrefix "-") settings)
    ++ map (key: "environment: ${key} is not a variable's name") (lib.filter (key: !lib.isValidPosixName key) variables)
    ++ lib.concatMap (socket: map (other: "port ${toString socket.port} is also used by ${other.name}") (clashes socket)) mine;
in
lib.concatLists (
  lib.mapAttrsToList (
    name: instance:
    map (mistake: {
      assertion = false;
      message = "services.vllm-gfx.instances.${name}: ${mistake}";
    }) (mistakes name instance)
  ) instances
)
