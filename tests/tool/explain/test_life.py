"""Which start counts, and which of its lines ended it."""

import pytest

from tool.explain.logs import ERROR, GAVE_UP, HEALTHY, HERE, INFO, READY, crash, explain, findings, found, ids

ANSWERED = 'INFO:     127.0.0.1:1 - "POST /v1/completions HTTP/1.1" {}\n'.format
OK = ANSWERED("200 OK")
STALL = f"{INFO}No available shared memory broadcast block found in 60 seconds.\n"
STOP = "(APIServer pid=6) INFO 01-01 00:00:00 [launcher.py:1] [shutdown] API server: shutdown triggered\n"
DIED = f"{ERROR}Worker proc VllmWorker-0 died unexpectedly (exit code: None), shutting down executor.\n"
NO_CODE = crash("RuntimeError: invalid device function")
HANDLED = "During handling of the above exception, another exception occurred:\n"
WRAPPED = "The above exception was the direct cause of the following exception:\n"


def test_a_real_healthy_log_raises_no_alarm():
    result = explain(str(HERE / "healthy.log"))
    assert (result.exit_code, result.output) == (0, f"No error found in {HEALTHY.count(chr(10))} line(s).\n")


def test_a_real_death_is_traced_to_the_worker_and_not_to_the_tracebacks_after_it():
    [finding] = findings(HEALTHY + (HERE / "worker-killed.log").read_text())
    assert "VllmWorker-0 died unexpectedly" in finding.message


@pytest.mark.parametrize(
    "line",
    [
        ":0:rocdevice.cpp :1: Callback: Queue 0x7f aborting with error : HSA_STATUS_ERROR_FATAL",
        "terminate called after throwing an instance of 'std::out_of_range'",
        "python: a.cpp:1: void f(): Assertion `x' failed.",
        "bash: vllm: command not found",
        "systemd[1]: vllm-gfx-chat.service: Main process exited, code=exited, status=1/FAILURE",
    ],
)
def test_an_end_with_no_traceback_is_an_error(line):
    assert explain(log=HEALTHY + line).exit_code == 1


@pytest.mark.parametrize(
    "log",
    [
        "UserWarning: Attempting to use hipBLASLt on an unsupported architecture! Overriding blas backend",
        "INFO [logger.py:1] Received request 1: prompt: 'why invalid device function!!!!!!!!!'",
        "DEBUG 01-01 00:00:00 [compiler.py:1] running /usr/bin/ld.lld with Python.h",
        "WARNING 01-01 00:00:00 [a.py:1] ImportError: an optional module",
        "amdgpu: 0 uncorrectable hardware errors detected in umc block",
        '{"OOMKilled": false}',
        f"{ERROR}OSError: a first try failed\n{READY}",
        STALL + READY,
        READY + STALL + OK,
        f"{READY}{STALL}{INFO}Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.4 tokens/s",
        f"{READY}{ERROR}torch.OutOfMemoryError: HIP out of memory.\n{OK}",
        f"{READY}{ERROR}Error with model error=ErrorInfo(type='NotFoundError', code=404)",
        f"{READY}{ERROR}ValueError: This model's maximum context length is 8\n{ANSWERED('400 Bad Request')}",
        READY + STOP + DIED + GAVE_UP,
        f"{READY}systemd[1]: Stopping vLLM server chat...\nMain process exited, code=killed, status=9/KILL",
        f"Traceback (most recent call last):\nKeyboardInterrupt: terminated\n{GAVE_UP}",
        crash("Exception: WorkerProc initialization failed") + "KeyboardInterrupt: terminated",
        NO_CODE + HEALTHY,
        NO_CODE + READY,
        "",
    ],
)
def test_what_is_no_failure(log):
    assert found(log) == []


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (crash("KeyError: 'qwen9'"), [("unknown", 6)]),
        (crash("AssertionError"), [("unknown", 6)]),
        (crash("torch._dynamo.exc.Unsupported: a graph break"), [("unknown", 6)]),
        (
            crash("KeyError: 1") + "RuntimeError: No HIP GPUs are available",
            [("unknown", 6), ("no-gpu-available", 9)],
        ),
        (NO_CODE * 3, [("no-code-for-gpu", 6)]),
        (f"{ERROR}OSError: survived\n{READY}{ERROR}KeyError: 1", [("unknown", 3)]),
        (f"{ERROR}ImportError: optional\n{crash('KeyError: 1')}", [("unknown", 7)]),
        (f"{ERROR}ImportError: optional\n{INFO}loading\n{ERROR}KeyError: 1", [("unknown", 3)]),
        (f"{ERROR}ImportError: optional\n{INFO}loading\nSegmentation fault", [("native-crash", 3)]),
        (f"KeyError: 1\n{HANDLED}ValueError: the real one", [("unknown", 3)]),
        (f"KeyError: 1\n{WRAPPED}RuntimeError: loading failed", [("unknown", 1)]),
        (f"HTTPError: 401\n{WRAPPED}OSError: You are trying to access a gated repo.", [("gated-model", 3)]),
        (
            "CompilationError: at 1:0:\nx = 1\nValueError: type fp8e4b8 not supported in this architecture",
            [("fp8-unsupported", 3)],
        ),
        (f"LLVM ERROR: no registers\n{crash('RuntimeError: PassManager::run failed')}", [("unknown", 1)]),
        (f"loading\n{ERROR}Something broke", [("unknown", 2)]),
        (GAVE_UP, [("unknown", 2)]),
        (READY + STALL + OK + DIED, [("process-died", 4)]),
        (f"{READY}Memory access fault by GPU node-1\n{OK}{DIED}", [("gpu-fault", 2)]),
        (f"{READY}{crash('KeyError: 1')}{OK}{STOP}", [("unknown", 7)]),
        (crash("KeyError: 1") + "KeyboardInterrupt", [("unknown", 6)]),
        (READY + STALL + STOP, [("workers-hang", 2)]),
        (f'{READY}{STALL}INFO:     127.0.0.1:1 - "GET /health HTTP/1.1" 200 OK', [("workers-hang", 2)]),
        (f"{READY}{ERROR}KeyError: 1\n{ANSWERED('500 Internal Server Error')}", [("unknown", 2)]),
        ("(EngineCore pid=7) KeyboardInterrupt\n(APIServer pid=6) KeyError: 1", [("unknown", 2)]),
        (
            f"rocblaslt error: Cannot read a.dat\n{crash('KeyError: 1')}",
            [("unknown", 7), ("hipblaslt-unsupported", 1)],
        ),
    ],
)
def test_what_ended_it_comes_first(log, expected):
    assert found(log) == expected


@pytest.mark.parametrize(
    "start",
    [
        "systemd[1]: Starting vLLM server chat...\n",
        "systemd[1]: Started vllm.service - My server.\n",
        "gpus   0: gfx906, 32.0 GiB  (the only GPU)\n",
        f"{INFO}vLLM server version 1.0, serving model a/b\n",
        f"{INFO}non-default args: {{}}\n",
    ],
)
def test_only_the_latest_start_counts(start):
    assert ids(start + NO_CODE + start + crash("OSError: Address already in use")) == ["port-in-use"]
    assert ids(start + READY + STOP + start + NO_CODE) == ["no-code-for-gpu"]
    result = explain(log=start + NO_CODE + start)
    assert result.exit_code == 0
    assert "failed on line 7" in result.output and "head -n 9 LOG" in result.output


@pytest.mark.parametrize(
    ("lines", "quoted"),
    [
        (
            ["ValidationError: 1 validation error for LoadConfig", "  Value error, odd."],
            "LoadConfig Value error, odd.",
        ),
        (
            ["ValidationError: 1 validation error for CacheConfig", "size", "  Too big", "x"],
            "CacheConfig size Too big",
        ),
        (["ValueError: No kernel. Reasons: ", "", "A lacks it"], "Reasons: A lacks it"),
        (["terminate called after throwing 'c10::Error'", "  what():  odd"], "what():  odd"),
        (["error: The model is too large.", "    # use fewer bits"], "# use fewer bits"),
        (["KeyError: 1", "Traceback (most recent call last):"], "KeyError: 1"),
    ],
)
@pytest.mark.parametrize("prefix", ["", ERROR, "Jan 01 00:00:0{} box vllm[12]: (APIServer pid=6) "])
def test_a_reason_on_the_next_lines_is_quoted(lines, quoted, prefix):
    other = "(Worker pid=8)   of another process\n"
    log = other.join(f"{prefix.format(second)}{line}\n" for second, line in enumerate(lines))
    assert findings(log)[0].message.endswith(quoted)
