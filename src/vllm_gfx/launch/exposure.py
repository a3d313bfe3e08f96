"""Whom the server lets in, and what it tells to whom. docs/security.md describes the result."""

from collections.abc import Iterator, Mapping

from vllm_gfx import addresses, redaction
from vllm_gfx.cluster import network
from vllm_gfx.engine import plugin
from vllm_gfx.findings import Finding
from vllm_gfx.launch import listener
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.findings import Setting
from vllm_gfx.launch.request import Request

ALLOW = "--allow-no-api-key"
GUARD = "vllm_gfx.engine.guard.Guard"
KEY_VARIABLE = "VLLM_API_KEY"
NO_DUMPS = "HSA_DISABLE_COREDUMP_ON_EXCEPTION"
SECRET_VARIABLES = (KEY_VARIABLE, "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "RAY_AUTH_TOKEN")
NOTHING = {"", "none", "null", "nil", "undefined", "~", "[]", "{}"}
"""What a shell, a template or a YAML file leaves where a secret was missing."""
BLANKS = " \t\r\n\xa0\ufeff"
TO_OTHER_MACHINES = (
    *("--kv-transfer-config", "--ec-transfer-config", "--weight-transfer-config", "--model-share-config"),
    *("--kv-events-config", "--ec-events-config"),
)


def is_empty(secret: str) -> bool:
    return secret.strip(BLANKS + "\"'").lower() in NOTHING


def given_secrets(request: Request, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each one with its flag or variable, even where another takes its place."""
    yield from ((name, environ[name]) for name in SECRET_VARIABLES if name in environ)
    for flag in request.flags:
        if flag.name == "--api-key":
            yield from ((flag.name, value) for value in flag.values or [""])
        elif flag.name == "--hf-token":  # With no value, it means the token of `hf auth login`.
            yield from ((flag.name, value) for value in flag.values)
    if "--api-key" in request.dropped:
        yield "--api-key", ""


def secret_findings(request: Request, environ: Mapping[str, str]) -> Iterator[Finding]:
    for name, secret in given_secrets(request, environ):
        is_key = name in (KEY_VARIABLE, "--api-key")
        if is_empty(secret):
            where = " on the command line or in the --config file" if name.startswith("-") else ""
            fix = f"# drop {name}, or give it a value" if where else f"unset {name}  # or give it a value"
            message = f"{name} is empty or null{where}, so a secret that you meant to give is missing."
            yield Finding("empty-api-key" if is_key else "empty-secret", "error", message, fix)
        elif is_key and secret != secret.strip(BLANKS):
            message = (
                f"{name} has a space, a line end or a byte-order mark at one end, which no client sends."
            )
            yield Finding("api-key-blanks", "error", message, "# remove it from the key")


def findings(request: Request, environ: Mapping[str, str], allow_no_key: bool) -> Iterator[Finding]:
    yield from secret_findings(request, environ)
    if allow_no_key or (where := listener.address(request)) is None:
        return
    has_key = request.has("--api-key") or KEY_VARIABLE in environ
    is_wide = not addresses.is_loopback(where[0])
    if request.has("--grpc", "--grpc-port") and (has_key or is_wide):
        message = "vLLM's gRPC server checks no API key, so anyone who reaches it could use it."
        yield Finding("no-api-key", "error", message, f"# serve HTTP, or pass {ALLOW}")
    elif is_wide and not has_key:
        place = redaction.word(where[0]) or "this machine"
        message = f"With no API key, anyone who reaches {place} could use the server."
        fix = f'export {KEY_VARIABLE}="$(openssl rand -hex 24)"  # or, to let them, pass {ALLOW}'
        yield Finding("no-api-key", "error", message, fix)


def additions(request: Request) -> Iterator[Addition]:
    if listener.address(request) and not request.has("--host"):
        yield Addition(("--host", listener.LOOPBACK), "vLLM would listen on every address")
    has_guard = any(flag.name == "--middleware" and GUARD in flag.values for flag in request.flags)
    if not (has_guard or request.has("--headless") or request.is_worker):
        yield Addition(("--middleware", GUARD), "vLLM guards only some routes, and answers to any name")


def statistics(environ: Mapping[str, str], with_ray: bool) -> Iterator[Setting]:
    """vLLM takes any value but 1 as consent, even "true"."""
    if environ.get("VLLM_NO_USAGE_STATS", "").strip().lower() not in ("0", "false", "no", "off"):
        yield Setting("VLLM_NO_USAGE_STATS", "1", "vLLM would report to its makers")
    if with_ray and not environ.get("RAY_USAGE_STATS_ENABLED"):
        yield Setting("RAY_USAGE_STATS_ENABLED", "0", "Ray would report to its makers")


def sockets(request: Request) -> Iterator[Setting]:
    """Several nodes get theirs when they meet."""
    if request.nodes > 1 or request.uses_ray:
        return
    if (head := network.head(request)) and not addresses.is_loopback(head):
        if address := network.own_address(head):
            yield from network.settings(address)
        return
    yield Setting("GLOO_SOCKET_IFNAME", "lo", "Gloo's sockets stay on this machine")
    if not request.has(*TO_OTHER_MACHINES):
        yield Setting("NCCL_SOCKET_IFNAME", "=lo", "so do RCCL's")
        yield Setting("VLLM_HOST_IP", listener.LOOPBACK, "and vLLM's own")


def settings(request: Request, environ: Mapping[str, str]) -> Iterator[Setting]:
    media = Setting("VLLM_MEDIA_CONNECTOR", plugin.NAME, "media comes only from public addresses")
    frontend = Setting("VLLM_USE_RUST_FRONTEND", "0", "the Rust front end would not run our guard")
    dumps = Setting(NO_DUMPS, "1", "a GPU fault would write the card's memory, with the prompts, to disk")
    yield from (each for each in (*sockets(request), media, frontend, dumps) if not environ.get(each.name))
    if (plugins := environ.get("VLLM_PLUGINS")) is not None and plugin.NAME not in plugins.split(","):
        yield Setting("VLLM_PLUGINS", f"{plugins},{plugin.NAME}".lstrip(","), "your list leaves ours out")
    yield from statistics(environ, request.uses_ray)
