"""What all the nodes of a group must have in common."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from importlib import metadata

from vllm_gfx import redaction
from vllm_gfx.cluster.layout import Layout
from vllm_gfx.launch import flags
from vllm_gfx.launch.plan import Plan
from vllm_gfx.launch.request import ENGINE_SIZES, Request, loose_json
from vllm_gfx_hardware import choice

SIZES = ("--nnodes", *ENGINE_SIZES, "--decode-context-parallel-size", "--data-parallel-size")
OWN_GROUPS = ("Frontend", "LoadConfig", "LoggingConfig", "ObservabilityConfig", "OffloadConfig", "options")
"""vLLM's groups of flags that concern one machine alone. Of the others, all but the flags below are compared."""
OWN_FLAGS = re.compile(
    r"--(node-rank|master-addr|device-ids|numa-bind.*|data-parallel-(rank|start-rank|size-local|address)"
    r"|gpu-memory-utilization|kv-cache-memory-bytes|max-parallel-loading-workers|hf-token|served-model-name"
    r"|allowed-.*|profiler-config|(kv|ec)-events-config|model|distributed-executor-backend)"
)
SHARED_VARIABLES = re.compile(
    r"NCCL_(ALGO|PROTO)|VLLM_(BATCH_INVARIANT|PP_LAYER_PARTITION|ROCM_(USE|QUICK)_.*)"
)


def installed_files() -> str:
    """Stands in for a manifest: a digest of the hashes that pip recorded for vLLM's files."""
    record = next((each.read_text("RECORD") for each in metadata.distributions(name="vllm")), None) or ""
    hashed = sorted(line for line in record.splitlines() if line.startswith("vllm/") and ".pyc," not in line)
    return hashlib.sha256("\n".join(hashed).encode()).hexdigest()[:12]


def settings(request: Request) -> Iterator[tuple[str, str]]:
    """In one form, however they were spelt. Of a flag that is repeated, the last counts."""
    own = flags.in_groups(*OWN_GROUPS)
    for flag in request.flags:
        name = flag.name.replace("--no-", "--", 1)
        if not name or flag.name in own or OWN_FLAGS.fullmatch(name) or redaction.is_secret(name):
            continue
        if not flag.values:
            yield name, "on" if name == flag.name else "off"
        elif flag.key or isinstance(loose_json(flag.values[0]), dict):
            yield name, json.dumps(redaction.data(request.mapping(name)), sort_keys=True)
        else:
            yield name, redaction.text(" ".join(flag.values))


def of(plan: Plan, layout: Layout, env: Mapping[str, str]) -> dict[str, str]:
    build, request = plan.build, plan.request
    manifest = build.manifest or {"files": installed_files()}
    return {
        "targets": ",".join(build.targets),
        **build.versions,
        **{key: str(manifest[key]) for key in ("profile", "triton_from", "files") if key in manifest},
        **{f"patch {name}": sha256 for name, sha256 in build.patches.items()},
        "architecture": plan.choice.runs_as or "cpu",
        "model": redaction.text(request.model),
        "executor": "ray" if request.uses_ray else "mp",
        **dict(settings(request)),
        **{name: str(request.integer(name, 1)) for name in SIZES},
        flags.FAST: "on" if choice.is_set(choice.FAST, env) else "off",
        "--master-port": str(layout.master_port),
        **{name: value for name, value in env.items() if SHARED_VARIABLES.fullmatch(name)},
    }


def unlike(head: Mapping[str, object], worker: Mapping[str, object]) -> list[str]:
    return [key for key in {**head, **worker} if head.get(key) != worker.get(key)]


def differences(head: Mapping[str, object], worker: Mapping[str, object]) -> str:
    return "; ".join(
        f"{key} is {json.dumps(worker.get(key))} there and {json.dumps(head.get(key))} on the head"
        for key in unlike(head, worker)
    )
