# The two scripts that an instance's unit runs. Users' text is in these, quoted, and never in the unit itself,
# where % and $ have meanings of their own.
{
  pkgs,
  sharing ? { },
  isFirewalled ? false,
}:
name:
{ cluster, ... }@instance:
let
  inherit (pkgs) lib;
  credentials = (import ./credentials.nix lib name instance).ids;
  tool = lib.getExe instance.package;

  share = sharing.share or instance.memoryShare;
  settings =
    lib.filterAttrs (_: value: value != null) instance.settings
    // lib.optionalAttrs (share != null && !(sharing.isCeiling or false)) { gpu-memory-utilization = share; }
    // lib.optionalAttrs (cluster.nodes > 1) {
      nnodes = cluster.nodes;
      node-rank = cluster.rank;
      master-addr = cluster.head;
      master-port = cluster.port;
    }
    // lib.optionalAttrs (cluster.executor == "ray") { distributed-executor-backend = "ray"; }
    // (if instance.llamaSwap then { served-model-name = name; } else { inherit (instance) host port; });

  # vLLM reads the file as YAML 1.1, in which JSON's 1e-05 is text. It reads a nested setting's own text as JSON.
  flatten =
    value:
    if lib.isList value then
      map flatten value
    else if lib.isAttrs value && !lib.isStringLike value then
      builtins.toJSON value
    else
      value;
  config = pkgs.writeText "vllm-gfx-${name}.yaml" (builtins.toJSON (lib.mapAttrs (_: flatten) settings));

  switches =
    [ "--start-timeout ${toString instance.startTimeout}" ]
    ++ map (file: "--start-lock ${file}") (sharing.locks or [ ])
    ++ lib.optional (sharing.isCeiling or false) "--max-memory-share ${toString share}"
    ++ lib.optional instance.fast "--fast"
    ++ lib.optional instance.probe "--probe"
    ++ lib.optional (cluster.privateNetwork || isFirewalled) "--private-network"
    ++ lib.optional (instance.allowNoApiKey && !instance.llamaSwap) "--allow-no-api-key";

  # Editors add line ends and byte-order marks. An empty key would leave the server open.
  secret =
    variable: credential:
    lib.optionalString (credentials ? ${credential}) ''
      secret=$(<"$CREDENTIALS_DIRECTORY/${credentials.${credential}}")
      secret=''${secret#$'\xef\xbb\xbf'}
      read -rd "" ${variable} <<<"''${secret//$'\r'/}"
      if [[ ! ${"$" + variable} =~ ^[[:graph:]]+$ ]]; then
        echo "${credential} must hold one word" >&2
        exit 2
      fi
      export ${variable}
    '';

  script = role: text: pkgs.writeShellScript "vllm-gfx-${name}-${role}" (secret "VLLM_API_KEY" "apiKeyFile" + text);

  reachable =
    {
      "0.0.0.0" = "127.0.0.1";
      "::" = "::1";
    }
    .${instance.host} or instance.host;
  downloadDir = instance.settings.download-dir or instance.settings.download_dir or null;
  downloads = lib.optionalString (downloadDir != null) (lib.escapeShellArg "--download-dir=${downloadDir}");
  url = "http://${if lib.hasInfix ":" reachable then "[${reachable}]" else reachable}:${toString instance.port}";
in
{
  serve = script "serve" ''
    ${secret "HF_TOKEN" "hfTokenFile"}
    ${secret "RAY_AUTH_TOKEN" "rayTokenFile"}
    ${lib.concatLines (lib.mapAttrsToList (key: value: "export ${lib.escapeShellArg "${key}=${value}"}") instance.environment)}
    exec ${tool} serve ${lib.escapeShellArg "${instance.model}"} --config ${config} ${toString switches} "$@"
  '';

  ready = script "ready" ''
    exec ${tool} ready --url ${lib.escapeShellArg url} --timeout ${toString instance.startTimeout} ${downloads}
  '';
}
