"""What a node needs to be part of a Ray cluster."""

import os
from collections.abc import Iterator, Mapping

from vllm_gfx.cluster.layout import Layout
from vllm_gfx.findings import Finding
from vllm_gfx.launch.request import Request

IS_UP = b"Ray runtime started"
TOKEN_FILE = "~/.ray/auth_token"


def command(layout: Layout, address: str, gpus: int) -> list[str]:
    head = ["--head", f"--port={layout.master_port}", "--include-dashboard=false"]
    role = [f"--address={layout.master}"] if layout.rank else head
    return [
        "ray",
        "start",
        *role,
        f"--node-ip-address={address}",
        f"--num-gpus={gpus}",
        "--disable-usage-stats",
        "--block",
    ]


def findings(request: Request, environ: Mapping[str, str]) -> Iterator[Finding]:
    """Only a warning, since the older Ray of another vLLM may want no token."""
    is_settled = (
        environ.get("RAY_AUTH_MODE", "").lower() == "disabled"
        or environ.get("RAY_AUTH_TOKEN")
        or environ.get("RAY_AUTH_TOKEN_PATH")
        or os.path.exists(os.path.expanduser(TOKEN_FILE))
    )
    if request.uses_ray and not is_settled:
        message = "This node has no Ray token, and Ray starts only if every node has the same one."
        make = f"(umask 077; mkdir -p ~/.ray; head -c 24 /dev/urandom | base32 -w0 > {TOKEN_FILE})"
        yield Finding("no-ray-token", "warning", message, f"{make}  # on one node; copy it to the others")
