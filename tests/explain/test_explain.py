"""The two .log files are from the real CPU engine, shortened. Every other log here is made up."""

import codecs
import gzip
import io
import json
import random
import tomllib
import tracemalloc
from pathlib import Path

import pytest
from click.testing import CliRunner

from vllm_gfx.cli import main
from vllm_gfx.explain import lines
from vllm_gfx.explain.diagnose import diagnose
from vllm_gfx.explain.signatures import catalogue

HERE = Path(__file__).parent
HEALTHY = (HERE / "healthy.log").read_bytes().decode()
FAILURES = tomllib.loads((HERE / "failures.toml").read_text())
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


def found(log):
    stream = io.BytesIO(log.encode() if isinstance(log, str) else log)
    return [(finding.id, finding.line) for finding in diagnose(stream).findings]


def explain(*arguments, log=None):
    return CliRunner().invoke(main, ["explain", *arguments], input=log, catch_exceptions=False)


def test_every_signature_has_an_example():
    assert list(FAILURES) == [signature.id for signature in catalogue().signatures]


@pytest.mark.parametrize(("name", "log"), [(name, log) for name, logs in FAILURES.items() for log in logs])
def test_a_known_failure_is_found_alone_and_in_a_long_log(name, log):
    for whole in (log, f"{HEALTHY}{log}\n{GAVE_UP}"):
        assert [each for each, _ in found(whole)] == [name]


@pytest.mark.parametrize(
    "line",
    [
        "HW Exception by GPU node-1 (Agent handle: 0x55) reason :GPU Hang",
        ":0:rocdevice.cpp :1: Callback: Queue 0x7f aborting with error : HSA_STATUS_ERROR_EXCEPTION",
        "terminate called after throwing an instance of 'std::bad_alloc'",
        "systemd[1]: vllm-gfx-chat.service: Main process exited, code=killed, status=9/KILL",
        "systemd[1]: vllm-gfx-chat.service: Failed with result 'oom-kill'.",
        "bash: vllm: command not found",
    ],
)
def test_an_end_with_no_traceback_is_an_error(line):
    assert explain(log=HEALTHY + line).exit_code == 1


def test_a_real_healthy_log_raises_no_alarm():
    result = explain(str(HERE / "healthy.log"))
    assert (result.exit_code, result.output) == (0, f"No error found in {HEALTHY.count(chr(10))} line(s).\n")


def test_a_real_death_is_traced_to_the_worker_and_not_to_the_tracebacks_after_it():
    result = explain("--json", log=HEALTHY + (HERE / "worker-killed.log").read_text())
    [finding] = json.loads(result.stdout)["findings"]
    assert "VllmWorker-0 died unexpectedly" in finding["message"]


@pytest.mark.parametrize(
    "log",
    [
        "UserWarning: Attempting to use hipBLASLt on an unsupported architecture! Overriding blas backend",
        "INFO [logger.py:1] Received request 1: prompt: 'why invalid device function!!!!!!!!!'",
        "DEBUG [compiler.py:1] running /usr/bin/ld.lld with Python.h",
        "WARNING [a.py:1] ImportError: an optional module",
        f"{ERROR}OSError: a first try failed\n{READY}",
        f"INFO [shm_broadcast.py:1] No available shared memory broadcast block found\n{READY}",
        "",
    ],
)
def test_what_only_looks_like_a_failure(log):
    assert found(log) == []


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (crash("KeyError: 'qwen9'"), [("unknown", 6)]),
        (crash("AssertionError"), [("unknown", 6)]),
        (
            crash("KeyError: 1") + "RuntimeError: No HIP GPUs are available",
            [("unknown", 6), ("no-gpu-available", 9)],
        ),
        (crash("RuntimeError: invalid device function") * 3, [("no-code-for-gpu", 6)]),
        (crash("KeyError: 1") + READY, [("unknown", 6)]),
        (f"{ERROR}OSError: survived\n{READY}{ERROR}KeyError: 1", [("unknown", 3)]),
        ("CompilationError: at 1:0:\n" + FAILURES["fp8-unsupported"][0], [("fp8-unsupported", 2)]),
        (f"loading\nSegmentation fault (core dumped)\n{GAVE_UP}", [("unknown", 2)]),
        ("usage: vllm\nvllm: error: unrecognized arguments: --x", [("unknown", 2)]),
        (f"loading\n{ERROR}Something broke", [("unknown", 2)]),
        (GAVE_UP, [("unknown", 2)]),
    ],
)
def test_the_first_real_error_comes_first(log, expected):
    assert found(log) == expected


def prefixed(prefix):
    return lambda log: "".join(prefix + line for line in log.splitlines(keepends=True)).encode()


SAVED_AS = {
    "crlf": lambda log: log.replace("\n", "\r\n").encode(),
    "bom": lambda log: codecs.BOM_UTF8 + log.encode(),
    "utf-16": lambda log: log.encode("utf-16"),
    "colour": lambda log: log.replace(" ", "\x1b[0m \x1b[1;31m").encode(),
    "stray bytes": lambda log: (
        b"\xff\xc3\0" + log.encode().replace(b"device", b"dev\0\x07ice").replace(b"]", b"]\xfe")
    ),
    "progress bar": prefixed("Loading:  50%|█████     |\r"),
    "worker": prefixed("\x1b[36m(RayWorkerWrapper pid=9, ip=127.0.0.1)\x1b[0m [rank1]: "),
    "journal": prefixed("Jan 01 00:00:00 host vllm[12]: "),
    "compose": prefixed("vllm-1  | 2026-01-01T00:00:00.000Z "),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_log_as_it_is_really_saved(save):
    assert found(save(crash("RuntimeError: invalid device function"))) == [("no-code-for-gpu", 6)]
    assert found(save(crash("KeyError: 'a'"))) == [("unknown", 6)]
    assert found(save(HEALTHY)) == []


def test_where_a_block_ends_changes_nothing(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 100)
    monkeypatch.setattr(lines, "LINE_BYTES", 60)
    chance = random.Random(0)
    for _ in range(500):
        before = "".join(chance.choices(["x", "\n", "error "], [200, 1, 1], k=chance.randrange(600)))
        log = f"{before}invalid \x1b[31mdevice function{'y' * chance.randrange(300)}"
        assert found(log) == [("no-code-for-gpu", before.count("\n") + 1)]


@pytest.mark.parametrize("filler", [b"x", b"x" * 999 + b"\n", b"\0"], ids=["one line", "many lines", "zeros"])
def test_memory_is_bounded(tmp_path, filler):
    path = tmp_path / "log"
    path.write_bytes(filler * (16_000_000 // len(filler)) + b" No HIP GPUs are available " + b"y" * 100_000)
    tracemalloc.start()
    with path.open("rb") as log:
        [finding] = diagnose(log).findings
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000
    assert "No HIP GPUs are available" in finding.message
    assert len(finding.message) < 600


@pytest.mark.parametrize(
    "form",
    [
        "--api-key {}",
        "--api_key first {} --port 1",
        "--api-key={}",
        "['--api-key', '{}']",
        "'api_key': ['first', '{}']",
        '"hf_token": "{}"',
        "HF_TOKEN={}",
        "AWS_SECRET_ACCESS_KEY={}",
        "Authorization: Bearer {}",
        "https://user:{}@example.org/model",
        "https://example.org/model?token={}",
        "hf_{}{}",
        "sk-{}",
    ],
)
def test_secrets_are_masked(form):
    log = f"ValueError: bad thing with {form.replace('{}', 'madeUpSecret42')}"
    for flags in ([], ["--json"]):
        output = explain(*flags, log=log).output
        assert "bad thing with" in output
        assert "madeUpSecret42" not in output


def test_a_quoted_line_stays_text():
    line = "ValueError: [bold]max_tokens=5[/] eos_token: 2 KeyError: 'a'"
    assert line in explain(log=f"{line}\x1b]0;title\x07\u009b").output
    assert "\u009b" not in explain(log=f"{line}\u009b").output


def test_a_file_and_standard_input_give_the_same_report(tmp_path):
    log = crash("RuntimeError: Attempting to use hipBLASLt on a unsupported architecture!")
    (tmp_path / "a log").write_text(log)
    results = [explain(str(tmp_path / "a log"), "--json"), explain("-", "--json", log=log)]
    assert [result.exit_code for result in results] == [1, 1]
    assert results[0].output == results[1].output
    [finding] = json.loads(results[0].output)["findings"]
    assert "TORCH_BLAS_PREFER_HIPBLASLT=0" in finding["fix"]
    assert all(finding[key] in explain(log=log).output for key in ("message", "cause", "fix"))


def test_what_is_not_a_log_is_a_wrong_call(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(GAVE_UP.encode()))
    for name, message in [("missing", "No such file"), (".", "Is a directory"), ("log.gz", "compressed")]:
        result = explain(str(tmp_path / name))
        assert result.exit_code == 2
        assert message in result.output
