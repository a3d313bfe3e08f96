"""Known failures, and the order of their causes."""

import re
import tomllib

import pytest

from dev.setup import source
from dev.setup.workspace import ROOT
from tool.explain.logs import GAVE_UP, HEALTHY, HERE, INFO, READY, explain, findings, ids
from vllm_gfx.explain.life import recognise
from vllm_gfx.explain.signatures import catalogue
from vllm_gfx.launch import flags
from vllm_gfx_hardware import targets

FAILURES = tomllib.loads((HERE / "failures.toml").read_text())
CAUSES = [cause for signature in catalogue().signatures for cause in signature.causes]
FAULT = "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7f00. Reason: Unknown."
STALL = f"{INFO}No available shared memory broadcast block found in 60 seconds."
PLAN = "gpus   0: {}, 24.0 GiB  (the only GPU)\n".format


def causes(log):
    """The ids of the first finding's causes, in the order in which it gives them."""
    first = findings(log)[0]
    given = {cause.id: first.cause.index(cause.why) for cause in CAUSES if cause.why in first.cause}
    return sorted(given, key=given.get)


def test_every_signature_has_an_example():
    lines = [line for logs in FAILURES.values() for log in logs for line in log.splitlines()]
    shown = {recognise(line, is_below_error=False) for line in lines}
    assert [each.text[0] for each in catalogue().signatures if each not in shown] == []


@pytest.mark.parametrize(("name", "log"), [(name, log) for name, logs in FAILURES.items() for log in logs])
def test_a_known_failure_is_found_alone_and_in_a_long_log(name, log):
    several_gpus = HEALTHY.replace("tensor_parallel_size=1", "tensor_parallel_size=2")
    for whole in (log, f"{several_gpus}{log}\n{GAVE_UP}"):
        assert ids(whole) == [name]


def test_causes_name_only_facts_and_flags_that_exist():
    facts = {*catalogue().facts, *targets.chips(), "integrated", "spare-igpu", "new-kernel"}
    of_other_programs = {"--device", "--group-add", "--ipc", "--shm-size", "--force-download", "--help"}
    for cause in CAUSES:
        assert {*cause.needs, *cause.unless, *cause.first_if} <= facts, cause.id
        assert set(re.findall(r"--[a-z-]+", cause.cure)) <= {*flags.known(), *of_other_programs}, cause.id


OF_VLLM = {
    "entrypoints": ["█${r}  version ", "non-default args: ", "API server: shutdown triggered"],
    "v1/engine": [*catalogue().events["giving_up"].text[:2], "Engine core initialization failed"],
    "v1/executor": ["WorkerProc failed", "WorkerProc hit an exception", "died unexpectedly"],
    "v1/core": [
        "larger than the available KV cache",
        "No available memory for the cache",
        "Cannot auto-fit max_model_len",
    ],
    "v1/worker": [
        "is less than desired GPU memory utilization",
        "is less than requested memory for kv",
        "leaving none for the",
    ],
    "config": [
        "is greater than the derived max_model_len",
        "does not support float16",
        "Unknown quantization method",
    ],
    "platforms": ["No valid attention backend found", "Inconsistent GPU visibility env vars"],
}


@pytest.mark.parametrize(("folder", "phrases"), OF_VLLM.items())
def test_the_pinned_vllm_still_says_what_we_look_for(folder, phrases):
    code = "".join(path.read_text() for path in (source.sdist() / "vllm" / folder).rglob("*.py"))
    joined = re.sub(r'"\n *f?"', "", code)
    ours = "".join(path.read_text() for path in (ROOT / "src/vllm_gfx/explain").glob("*.toml"))
    assert [
        phrase for phrase in phrases if phrase not in joined or phrase.replace("${r}", "") not in ours
    ] == []


ANY_CARD = ["gpu-fault", "unsafe-override"]


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("", ANY_CARD),
        ("PYTORCH_ROCM_ARCH=gfx942;gfx1151", ANY_CARD),
        ('  File "/opt/rocm-gfx1151/a.py", line 1', ANY_CARD),
        ("GPU: one of gfx1100, gfx1151", ANY_CARD),
        ("GPU 0: AMD Radeon 8060S\nGPU 1: AMD Radeon RX 7900 XTX", ANY_CARD),
        ("GPU 0: gfx1151\n" + PLAN("gfx1100"), ["gpu-fault"]),
        (PLAN("gfx1030") + "set    HSA_OVERRIDE_GFX_VERSION=10.3.0  (gfx1031)", ["gpu-fault"]),
        (PLAN("gfx1100") + "warning: HSA_OVERRIDE_GFX_VERSION=11.0.0 is not safe", ANY_CARD[::-1]),
        (PLAN("gfx1151"), ["strix-halo-kernel", "strix-halo-firmware", "gpu-fault"]),
        (
            "Linux version 6.18.3\n" + PLAN("gfx1151"),
            ["strix-halo-kernel", "strix-halo-firmware", "gpu-fault"],
        ),
        ("Linux version 6.18.10\n" + PLAN("gfx1151"), ["strix-halo-firmware", "gpu-fault"]),
        (
            f"{INFO}Using AITER backend\n{READY}systemd[1]: Started vLLM server chat.",
            ["aiter-fault", *ANY_CARD],
        ),
        (f"{INFO}Using AITER backend for MoE", ["aiter-fault", *ANY_CARD]),
        (f"{INFO}Using TRITON_ATTN backend out of potential backends: ['ROCM_AITER_FA']", ANY_CARD),
        ("VLLM_ROCM_USE_AITER=0\n[aiter] import [module_aiter_enum] under /x", ANY_CARD),
        (PLAN("gfx1151") + f"{INFO}Using AITER backend\n" + PLAN("gfx942"), ["gpu-fault"]),
    ],
)
def test_a_fault_gets_the_causes_that_its_circumstances_allow(before, expected):
    assert causes(f"{before}\n{FAULT}") == expected


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (PLAN("gfx1201"), ["gfx12-rccl-hang", "workers-hang", "collective-hang"]),
        (PLAN("gfx1201") + "set    NCCL_PROTO=Simple", ["workers-hang", "collective-hang"]),
        (HEALTHY, ["workers-hang"]),
        ("[aiter] waiting for baton release at /x/lock", ["aiter-lock", "workers-hang"]),
    ],
)
def test_so_does_a_hang(before, expected):
    assert causes(f"{before}\n{STALL}") == expected


def test_an_unknown_error_in_aiter_is_told_how_to_turn_it_off():
    frame = '  File "/x/{}/core.py", line 1, in run\nRuntimeError: odd'.format
    assert "VLLM_ROCM_USE_AITER=0" in findings(frame("aiter"))[0].fix
    assert "AITER" not in findings(frame("vllm"))[0].fix


def test_some_cause_is_always_left():
    for signature in catalogue().signatures:
        conditions = {fact for cause in signature.causes for fact in cause.unless}
        assert all(signature.likely(facts) for facts in (set(), conditions, *({each} for each in conditions)))


def test_the_report_numbers_causes_and_cures_alike():
    rows = explain(log=FAULT).output.splitlines()[2:]
    assert [row[:12] for row in rows] == ["  Cause: (1)", "         (2)", "  Cure:  (1)", "         (2)"]
    assert "HSA_OVERRIDE_GFX_VERSION" in rows[1] and "HSA_OVERRIDE_GFX_VERSION" in rows[3]


def test_only_a_start_that_compiled_is_told_to_start_again():
    too_small = "ValueError: 2.40 GiB KV cache is needed, which is larger than the available KV cache memory"
    assert causes(too_small) == ["kv-cache-too-small"]
    compiled = f"{INFO}Compiling a graph for compile range (1, 2048) takes 92.10 s\n"
    assert causes(compiled + too_small) == ["kv-cache-too-small", "first-start-compiled"]
