"""Which addresses and names are loopback, local or public. Nothing is looked up."""

import contextlib
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

LOCAL_DOMAINS = (".localhost", ".local", ".internal")
"""Nobody can register a name under these."""
NAT64 = ip_network("64:ff9b::/96")
GLOBAL_UNICAST = ip_network("2000::/3")
NOT_PUBLIC = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"), ip_network("3fff::/20"))
"""Python takes some of these for public. The second is Azure's service for its machines."""


def parse(host: str) -> IPv4Address | IPv6Address | None:
    """None for a name."""
    with contextlib.suppress(ValueError):
        address = ip_address(host)
        return getattr(address, "ipv4_mapped", None) or address
    return None


def is_loopback(host: str) -> bool:
    address = parse(host)
    return address.is_loopback if address else host.lower() == "localhost"


def destination(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Where a packet ends, if its IPv6 address wraps an IPv4 one."""
    if isinstance(address, IPv4Address):
        return address
    return IPv4Address(address.packed[-4:]) if address in NAT64 else address.sixtofour or address


def is_public(host: str) -> bool:
    """False for a name too."""
    if (parsed := parse(host)) is None:
        return False
    address = destination(parsed)
    is_unicast = not address.is_multicast if address.version == 4 else address in GLOBAL_UNICAST
    return is_unicast and address.is_global and not any(address in network for network in NOT_PUBLIC)


def is_local(host: str, machine: str) -> bool:
    """Whether a stranger's web page cannot have this for its own host, on a machine of that name."""
    name = host.lower().removesuffix(".")
    if parse(name):
        return not is_public(name)
    return name in ("localhost", machine.lower()) or name.endswith(LOCAL_DOMAINS)
