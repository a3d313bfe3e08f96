# What the instances add to the firewall, and whether it then lets only a group's nodes reach their sockets.
{
  lib,
  instances,
  firewall,
}:
let
  each = read: lib.unique (lib.concatMap read (lib.attrValues instances));
  peers = each (instance: instance.cluster.peers);
  isV6 = lib.hasInfix ":";
  rules = backend: rule: lib.mkIf (firewall.backend == backend) (lib.concatMapStringsSep "\n" rule peers);

  # The engine's libraries listen on ports that the kernel chooses, by default from 32768 up.
  opens =
    cluster: opened:
    opened.allowedTCPPortRanges != [ ]
    || lib.any (port: port >= 32768 || port == cluster.port || port == cluster.port + 1) opened.allowedTCPPorts;
in
{
  config = {
    allowedTCPPorts = each (instance: lib.optional instance.openFirewall instance.port);
    trustedInterfaces = each (instance: instance.cluster.trustedInterfaces);
    extraCommands = rules "iptables" (
      peer: "${if isV6 peer then "ip6tables" else "iptables"} -w -A nixos-fw -s ${peer} -j nixos-fw-accept"
    );
    extraInputRules = rules "nftables" (peer: "${if isV6 peer then "ip6" else "ip"} saddr ${peer} accept");
  };

  admitsOnlyPeers =
    { cluster, ... }:
    cluster.peers != [ ]
    && firewall.enable
    && firewall.backend != "firewalld"
    && lib.remove "lo" firewall.trustedInterfaces == [ ]
    && !lib.any (opens cluster) ([ firewall ] ++ lib.attrValues firewall.interfaces);
}
