"""The .log files are from the real CPU engine, shortened. Every other log in these tests is synthetic."""

import io
from pathlib import Path

from click.testing import CliRunner

from vllm_gfx.cli import main
from vllm_gfx.explain.diagnose import diagnose

HERE = Path(__file__).parent
HEALTHY = (HERE / "healthy.log").read_bytes().decode()
INFO = "(EngineCore pid=7) INFO 01-01 00:00:00 [core.py:1] "
ERROR = "(EngineCore pid=7) ERROR 01-01 00:00:00 [core.py:1] "
READY = "INFO:     Application startup complete.\n"
GAVE_UP = (
    "Traceback (most recent call last):\nRuntimeError: Engine core initialization failed. See root cause.\n"
)


def crash(exception):
    """A start that fails with this exception on line 6."""
    return (
        "WARNING 01-01 00:00:00 [rocm.py:1] Failed to import with ImportError: no module\n"
        f"{ERROR}EngineCore failed to start.\n{ERROR}Traceback (most recent call last):\n"
        f'{ERROR}  File "core.py", line 1, in run\n{ERROR}    raise ValueError\n{ERROR}{exception}\n{GAVE_UP}'
    )


def findings(log):
    return diagnose(io.BytesIO(log.encode() if isinstance(log, str) else log)).findings


def found(log):
    return [(finding.id, finding.line) for finding in findings(log)]


def ids(log):
    return [finding.id for finding in findings(log)]


def explain(*arguments, log=None):
    return CliRunner().invoke(main, ["explain", *arguments], input=log, catch_exceptions=False)
