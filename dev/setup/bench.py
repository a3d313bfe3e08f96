"""What the tool needs beside the CPU engine: a manifest, and lm-eval for benchmarks."""

import json
import platform
from pathlib import Path

from dev.setup import engine, series, wheels
from dev.setup.workspace import PINS, digest, step


def manifest() -> Path:
    """The CPU engine's manifest, in the format of pkgs/vllm/manifest.nix."""
    versions = {name: PINS[name]["version"] for name in ("vllm", "torch")} | {
        "python": platform.python_version()
    }
    patches = [
        {"name": patch.name, "sha256": patch.sha256, "targets": ["cpu"]} for patch in series.select(["cpu"])
    ]
    text = json.dumps(
        {"format": 1, "targets": ["cpu"], "profile": "wheels", "versions": versions, "patches": patches}
    )
    return (
        step("manifest", digest(text), lambda out: (out / "manifest.json").write_text(text)) / "manifest.json"
    )


def environment() -> Path:
    """The environment whose bin/lm_eval is the locked one."""
    wanted = wheels.requirements(["bench"], less=engine.ENGINE_GROUPS)
    layers = [engine.dependencies(), engine.torch()]
    return step("bench", digest(wanted, str(layers)), lambda out: wheels.create_venv(out, wanted, layers))
