# The options of one instance.
{
  config,
  lib,
  pkgs,
  ...
}:
let
  inherit (lib) types;
  gfx = import ../lib;

  option =
    type: default: description:
    lib.mkOption { inherit type default description; };

  # A string, because a Nix path would be copied into the store, which everybody can read.
  secretFile = types.nullOr (
    types.addCheck (types.strMatching "/[^\n]+") (path: !lib.hasPrefix builtins.storeDir path)
    // {
      description = "absolute path outside the Nix store, in quotes";
    }
  );

  ipAddress = types.strMatching "[0-9]{1,3}([.][0-9]{1,3}){3}|[[:xdigit:]]*:[[:xdigit:]:]+" // {
    description = "IP address";
  };

  pciAddress = "[[:xdigit:]]{4}:[[:xdigit:]]{2}:[[:xdigit:]]{2}[.][0-7]";
  gpu = types.strMatching "renderD[0-9]+|${pciAddress}" // {
    description = "render node (renderD128) or PCI address (0000:03:00.0)";
  };
in
{
  options = {
    enable = option types.bool true "Whether it runs.";

    targets = lib.mkOption {
      type = types.either types.str (types.listOf types.str);
      apply = gfx.normalizeTargets;
      description = "What to build for: GPU targets, or `cpu` alone.";
    };
    profile = option (types.enum [
      "cached"
      "source"
    ]) "cached" "The build's profile.";
    extraPatches = option (types.listOf (types.either types.path types.attrs)) [ ]
      "Patches for vLLM, applied after ours. Each is a file, or `{ patch, targets }`.";
    package = lib.mkOption {
      type = types.package;
      default =
        (import ../mkStack.nix {
          inherit pkgs;
          inherit (config) targets profile extraPatches;
          extraGroups = lib.optional (config.cluster.executor == "ray") "ray";
        }).launcher;
      defaultText = lib.literalMD "built from `targets`, `profile` and `extraPatches`";
      description = "The `launcher` of a stack.";
    };

    model = lib.mkOption {
      type = types.either types.nonEmptyStr types.package;
      description = "A name on Hugging Face, or a folder outside `/home` that the instance's user can read.";
    };
    fast = option types.bool false "Whether to trade a little accuracy for speed, as `--fast` does.";
    gpus =
      option (types.nullOr (types.nonEmptyListOf gpu)) null
        "The only GPUs that it can open, by PCI address or render node. With `null`, the launcher chooses among all.";
    memoryShare =
      option (types.nullOr (types.numbers.between 0.01 1)) null
        "Its part of each GPU's memory, such as 0.7. With `null`, the instances on one GPU split what is left evenly.";

    host = option types.nonEmptyStr "127.0.0.1" "The address to listen on.";
    port = option (types.ints.between 1024 65535) 8000 "The port to listen on.";
    openFirewall = option types.bool false "Whether to open `port` in the firewall.";

    settings = option (types.attrsOf (pkgs.formats.json { }).type) { } "vLLM's flags, as in its `--config` file.";
    environment = option (types.attrsOf types.str) { } "Variables for the launcher and vLLM. Not for secrets.";
    hfTokenFile = option secretFile null "A file with the Hugging Face token.";
    apiKeyFile = option secretFile null "A file with the key that clients must send.";
    allowNoApiKey = option types.bool false "Whether `host` may be beyond loopback with no `apiKeyFile`.";

    llamaSwap = option types.bool false "Whether llama-swap starts it when a request names it, in place of a unit of its own.";
    startTimeout = option types.ints.positive 3600 "Seconds to load, compile and answer a first request, after any download.";
    probe = option types.bool false "Whether to try an all-reduce before a start on several GPUs.";

    cluster = {
      nodes = option types.ints.positive 1 "How many machines serve this model together.";
      rank = option types.ints.unsigned 0 "This machine's number. 0 is the head, which alone serves HTTP.";
      head = option (types.nullOr types.nonEmptyStr) null "The head's address.";
      port = option (types.ints.between 1024 65534) 29501 "The head listens on this port and the next.";
      executor = option (types.enum [
        "mp"
        "ray"
      ]) "mp" "vLLM's own executor, or Ray.";
      rayTokenFile = option secretFile null "A file with the token that Ray's nodes share. Any long random word will do.";
      peers =
        option (types.listOf ipAddress) [ ]
          "The other nodes' IP addresses. The firewall lets everything from them in.";
      privateNetwork =
        option types.bool false
          "Whether only the nodes can reach each other. Not needed with `peers`, or on WireGuard.";
      trustedInterfaces =
        option (types.listOf types.nonEmptyStr) [ ]
          "Interfaces on which the firewall lets everything in. Nodes use many ports, and authenticate none.";
    };
  };
}
