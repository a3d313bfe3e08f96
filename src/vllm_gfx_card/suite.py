"""Runs the pytest suite against the installed vLLM, and reads its results."""

import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_gfx import redaction, supervisor
from vllm_gfx_card import journal, terminal, upstream
from vllm_gfx_card.journal import Result

TEST_TIMEOUT_SECONDS = 900
SILENT_SECONDS = 2 * TEST_TIMEOUT_SECONDS
"""A hang outside a test, such as one in the driver as torch is imported, has no other limit."""
KEEP_SECONDS = 30
OUTPUT_LINES = 200
# A GPU fault aborts the process and a hung kernel never returns, so tests run in a replaceable worker.
ISOLATION = ("-n1", "--max-worker-restart=20", f"--timeout={TEST_TIMEOUT_SECONDS}", "--timeout-method=thread")


@dataclass(frozen=True)
class Run:
    status: int | None
    """pytest's exit status, or None while it runs."""
    results: list[Result]
    output: str
    """The end of what it printed, which is where the driver's messages about a fault go."""

    @property
    def ok(self) -> bool:
        outcomes = {result.outcome for result in self.results}
        return self.status == 0 and "passed" in outcomes and "failed" not in outcomes


def lay_out(source: Path, folder: Path) -> None:
    """Put our tests beside vLLM's, but not beside its Python source, which would hide the installed one."""
    (folder / "vllm_gfx_card").symlink_to(Path(__file__).resolve().parent)
    (folder / "tests").symlink_to(source.resolve() / "tests")
    (folder / "pytest.ini").write_text(
        "[pytest]\npythonpath = .\nasyncio_default_fixture_loop_scope = function\n"
        "addopts = -p vllm_gfx_card.upstream -p vllm_gfx_card.journal -p no:cacheprovider"
        " --import-mode=importlib --disable-warnings\n"
    )


def arguments(target: str, triton_only: bool = False) -> list[str]:
    """pytest's, in a folder that `lay_out` has filled."""
    theirs = [test for test, choice in upstream.selection().items() if choice.triton or not triton_only]
    return [f"--card={target}", *(["-m", "triton"] if triton_only else []), "vllm_gfx_card", *theirs]


def run(
    target: str,
    source: Path,
    environment: Mapping[str, str],
    triton_only: bool = False,
    options: Sequence[str] = (),
    keep: Callable[[Run], None] = lambda _: None,
) -> Run:
    """Run the suite, showing its progress on standard error. `keep` gets what is done, now and then."""
    with tempfile.TemporaryDirectory(prefix="vllm-gfx-check-") as name:
        lay_out(source, scratch := Path(name))
        log, results = scratch / "log", scratch / "results.jsonl"
        results.touch()
        reporting = ["--verbose", "--capture=sys", "--tb=short", "--no-summary", f"--journal={results}"]
        argv = [sys.executable, "-m", "pytest", *ISOLATION, *reporting, *options]
        env = {**environment, "PYTHONDONTWRITEBYTECODE": "1"}
        output: deque[str] = deque(maxlen=OUTPUT_LINES)

        def so_far(status: int | None = None) -> Run:
            return Run(status, journal.read(results), "".join(output))

        with (
            log.open("wb") as written,
            log.open("rb") as read,
            supervisor.guarded(
                [*argv, *arguments(target, triton_only)], written, env, cwd=scratch
            ) as process,
        ):
            heard = kept = time.monotonic()
            try:
                while True:
                    status, now = process.poll(), time.monotonic()
                    for line in read:
                        if status is None and not line.endswith(b"\n"):  # Half a secret is not recognised.
                            read.seek(-len(line), 1)
                            break
                        output.append(redaction.text(line.decode(errors="replace")))
                        terminal.show(output[-1], sys.stderr, end="")
                        heard = now
                    if status is not None:
                        return so_far(status)
                    if now - heard > SILENT_SECONDS:
                        output.append(f"pytest said nothing for {SILENT_SECONDS} seconds, and was stopped\n")
                        process.terminate()
                        heard = now
                    if now - kept > KEEP_SECONDS:
                        keep(so_far())
                        kept = now
                    time.sleep(0.1)
            except BaseException:
                keep(so_far())
                raise
