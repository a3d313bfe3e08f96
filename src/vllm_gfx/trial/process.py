"""Runs a trial in the engine's own Python. The launcher may be in another environment, and never imports vLLM."""

import contextlib
import json
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from vllm_gfx.launch import build
from vllm_gfx.trial.verdict import Question, Verdict

LIMIT_SECONDS = 600
Progress = Callable[[str], object]


def command(built: build.Build, engine: str, target: str, environ: Mapping[str, str]) -> list[str] | None:
    """None where there is no engine for that target."""
    module = ["-P", "-m", "vllm_gfx.trial"]
    if built.manifest and target in built.manifest["targets"] and (program := build.program(engine)):
        python = Path(program).resolve().with_name("python")
        if python.exists():
            return [str(python), *module]
    if environ.get(build.TRIAL):
        return shlex.split(environ[build.TRIAL])
    return [sys.executable, *module] if built.is_foreign else None


def run(
    argv: Sequence[str], question: Question, environ: Mapping[str, str], progress: Progress
) -> tuple[Verdict, bool]:
    """The verdict, and whether the trial came to its end. If it did not, the verdict has what was known by then."""
    verdict, stage = Verdict(), "starting"
    with tempfile.TemporaryDirectory(prefix="trial-") as scratch, Path(scratch, "log").open("w+b") as log:
        own = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "TMPDIR": scratch}
        own["OMP_NUM_THREADS"] = "1"  # The real tensors are small, and more threads would only spin.
        if question.target != "cpu":  # What vLLM learns of the fake GPU must not reach a real start.
            own |= {"VLLM_CACHE_ROOT": scratch, "TRITON_CACHE_DIR": scratch}
        pipe = subprocess.PIPE
        with subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=log, env={**environ, **own}, bufsize=0
        ) as child:
            assert child.stdin and child.stdout
            (timer := threading.Timer(LIMIT_SECONDS, child.kill)).start()
            try:
                with contextlib.suppress(BrokenPipeError):
                    child.stdin.write(json.dumps(asdict(question)).encode() + b"\n")
                for line in open(child.stdout.fileno(), "rb", closefd=False):  # noqa: SIM115
                    if line.startswith(b'{"stage"') and line.endswith(b"\n"):
                        said = json.loads(line)
                        verdict, stage = Verdict(**said["verdict"]), said["stage"]
                        if not stage:
                            return verdict, True
                        progress(stage)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(5)  # It closes its output before it has written its last words.
            finally:
                is_late = timer.finished.is_set()
                timer.cancel()
                child.kill()
        log.seek(0)
        last = b"".join(log.read().strip().splitlines()[-1:]).decode(errors="replace")[:200]
    why = f"took more than {LIMIT_SECONDS} s" if is_late else f"ended early ({last or child.returncode})"
    verdict.unchecked.append(f"{stage} and all after it, since the trial {why}")
    verdict.no_tools = "" if verdict.tool_parser else verdict.no_tools or "no parser could be tried"
    return verdict, False
