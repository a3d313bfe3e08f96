"""Runs the pytest suite against the installed vLLM, and reads its results."""

import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from vllm_gfx_card import upstream

TEST_TIMEOUT_SECONDS = 900
OUTPUT_LINES = 200
OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}
# A GPU fault aborts the process and a hung kernel never returns, so tests run in a replaceable worker.
ISOLATION = ("-n1", "--max-worker-restart=20", f"--timeout={TEST_TIMEOUT_SECONDS}", "--timeout-method=thread")


@dataclass(frozen=True)
class Result:
    test: str
    outcome: str
    """"passed", "failed" or "skipped"."""
    reason: str
    measured: dict[str, str]


@dataclass(frozen=True)
class Run:
    status: int
    """pytest's exit status."""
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
        "[pytest]\npythonpath = .\njunit_family = xunit1\nasyncio_default_fixture_loop_scope = function\n"
        "addopts = -p vllm_gfx_card.upstream -p no:cacheprovider"
        " --import-mode=importlib --disable-warnings\n"
    )


def arguments(target: str, triton_only: bool = False) -> list[str]:
    """pytest's, in a folder that `lay_out` has filled."""
    theirs = [test for test, choice in upstream.selection().items() if choice.triton or not triton_only]
    return [f"--card={target}", *(["-m", "triton"] if triton_only else []), "vllm_gfx_card", *theirs]


def read_results(junit: Path) -> list[Result]:
    results = []
    for case in ElementTree.parse(junit).iter("testcase"):
        verdicts = [child for tag in OUTCOMES for child in case.findall(tag)]
        outcome = OUTCOMES[verdicts[0].tag] if verdicts else "passed"
        reasons = (each.get("message") if each.tag == "skipped" else each.text for each in verdicts)
        results.append(
            Result(
                test="::".join(filter(None, (case.get("classname"), case.get("name")))),
                outcome=outcome,
                reason="\n".join(filter(None, reasons)),
                measured={each.attrib["name"]: each.attrib["value"] for each in case.iter("property")},
            )
        )
    return results


def run(
    target: str,
    source: Path,
    environment: Mapping[str, str],
    triton_only: bool = False,
    options: Sequence[str] = (),
) -> Run:
    """Run the suite, showing its progress on standard error."""
    with tempfile.TemporaryDirectory(prefix="vllm-gfx-check-") as scratch:
        lay_out(source, Path(scratch))
        junit = Path(scratch, "results.xml")
        reporting = ["--verbose", "--capture=sys", "--tb=short", "--no-summary", f"--junitxml={junit}"]
        output: deque[str] = deque(maxlen=OUTPUT_LINES)
        with subprocess.Popen(
            [
                sys.executable,
                "-m",
                "pytest",
                *ISOLATION,
                *reporting,
                *options,
                *arguments(target, triton_only),
            ],
            cwd=scratch,
            env={**environment, "PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    sys.stderr.write(line)
                    output.append(line)
            except BaseException:
                process.terminate()
                raise
        return Run(process.returncode, read_results(junit) if junit.exists() else [], "".join(output))
