"""The first start's check and `tune`, through the launcher, where their kernels really run, fault and hang."""

import fcntl
import json
import os
import re
import shlex
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dev.fake_gpu import mock_host
from dev.models import checkpoints
from dev.whole_model.comparison import Errors
from vllm_gfx.card import contest, worker
from vllm_gfx_hardware import choice, tuning

MODEL, SMALL, WORST = "Qwen3.5-35B-A3B", "Qwen3-0.6B", 0.05
SECONDS = 40  # Twice the check's limit. The kernel then ends by itself, whatever has become of its process.
WAIT = f"""{{ .reg .u64 t<2>; .reg .pred late; mov.u64 t0, %globaltimer; add.u64 t0, t0, {SECONDS}000000000;
WAIT: mov.u64 t1, %globaltimer; setp.lt.u64 late, t1, t0; @late bra WAIT; }}"""
# In the PTX of our kernel for 16-bit layers: sums that forget their earlier terms, a store to nowhere, and a long wait.
PLANTS = {
    "gave a wrong result": (r"\bfma\.rn\.f32(\s+[^,]+),([^,]+),([^,]+),[^;]+;", r"mul.f32\1,\2,\3;"),
    "faulted": (r"(?m)^(\s*)ret;", r"\1{ .reg .u64 a; mov.u64 a, 8; st.global.u32 [a], 0; } ret;"),
    "hung": (r"(?m)^\s*ret;", f"{WAIT} ret;"),
}

# The tool, with only those parts of the check whose names match a pattern.
LAUNCHER = """import re; from vllm_gfx import cli; from vllm_gfx.card import parts
parts.PARTS = [part for part in parts.PARTS if re.match({!r}, part.name)]; cli.main()"""


@pytest.fixture
def tool(run_as, tmp_path):
    """Runs a command of the tool for a mock MI50. It returns the JSON and the seconds."""
    root = mock_host.write(tmp_path / "root", mock_host.Card(90006, 80))

    def run(command, *words, plants=(), only="", **variables):
        card = shlex.join([sys.executable, "-m", "dev.fake_gpu.nvidia.card", *plants])
        variables |= {worker.COMMAND: card, "HF_HUB_OFFLINE": "1"}
        launcher = "env", f"XDG_CACHE_HOME={tmp_path}", sys.executable, "-c", LAUNCHER.format(only)
        began = time.monotonic()
        words = command, "--json", f"--sysroot={root}", "--targets=gfx906", *words
        done = run_as("gfx906", *launcher, *words, **variables)
        print(done.stdout[-40000:], flush=True)
        found = json.JSONDecoder().raw_decode(done.stdout[re.search(r"(?m)^\{$", done.stdout).start() :])[0]
        return found, round(time.monotonic() - began)

    return run


def test_a_sound_card_passes(tool):
    found, seconds = tool("doctor", "--check-card")
    print(f"the check took {seconds} s")
    assert found["cards"][0]["checks"][0]["ok"]


@pytest.mark.parametrize("plant", PLANTS)
def test_a_planted_fault_is_caught_and_the_model_answers_on_the_other_path(plant, tool, packed, tmp_path):
    ptx = shutil.copytree(os.environ["VLLM_GFX_NVIDIA_KERNELS"], tmp_path / "kernels") / "dot_gemm.ptx"
    ptx.write_text(re.sub(*PLANTS[plant], ptx.read_text()))
    # The launcher becomes this `vllm`, which compares a tiny model with transformers under the plan's variables.
    answer = sys.executable, "-m", "dev.whole_model.on_nvidia", "dense", str(tmp_path / "report.json")
    mock_host.put(program := tmp_path / "bin/vllm", f"#!/bin/sh\nexec {shlex.join(answer)}")
    program.chmod(0o755)
    variables = {"VLLM_GFX_NVIDIA_KERNELS": str(ptx.parent), "TORCH_COMPILE_DISABLE": "1"}
    variables["PATH"] = f"{program.parent}:{Path(sys.executable).parent}:/usr/local/cuda/bin:/usr/bin:/bin"
    plan, seconds = tool("serve", "--port=0", "--skip-model-check", only="16-bit linear", **variables)
    [finding] = [each for each in plan["findings"] if each["id"].startswith("card-")]
    assert finding["id"] == "card-kernel-off" and f"16-bit linear layers {plant}" in finding["message"]
    assert [name for name in plan["env"] if "STOCK" in name] == [choice.GEMM.switch]
    report = json.loads((tmp_path / "report.json").read_text())
    print(f"{plant}: {report['errors']}, after {seconds} s")
    assert Errors(**report["errors"]).within(WORST)


def model_in(folder, *model):
    mock_host.put(folder / "config.json", json.dumps(checkpoints.config(*model)))
    return folder, "--skip-model-check", "--max-num-batched-tokens=2048", "--max-model-len=16384"


def small_model_in(folder):
    memory = "--kv-cache-memory-bytes=2G", "--gpu-memory-utilization=0.05"
    return *model_in(folder, SMALL, "16-bit"), "--max-num-seqs=1", *memory


def test_vllms_attention_and_the_other_backend_are_timed_against_ours(tool, tmp_path):
    found, _ = tool("tune", *small_model_in(tmp_path / "model"), only="attention$")
    tried = {each["switch"] for each in json.loads(Path(found["file"]).read_text())["switches"]}
    assert found["ok"] and tried == {f"{choice.ATTENTION.switch}=1", f"{choice.DISABLED}=TRITON_ATTN"}


def test_a_planted_slow_default_loses_and_a_second_run_changes_nothing(tool, tmp_path):
    flags = small_model_in(tmp_path / "model")
    first, _ = tool("tune", *flags, plants=["planted"], only="$")
    stored = json.loads(text := Path(first["file"]).read_text())
    assert {each["value"] for each in stored["choices"] if "planted" in each["setting"]} == {"'once'"}
    assert first["is_finished"] and first["steps"]["decode of 1 stream"]["gain"] > contest.MARGIN
    second, _ = tool("tune", *flags, plants=["planted"], only="$")
    assert second["changes"] == [] and Path(first["file"]).read_text() == text


@pytest.mark.slow
def test_the_step_of_a_real_model_before_and_after(tool, run_as, tmp_path):
    """Run it alone. Its times show that the tuner works, and say nothing about an AMD card."""
    flags = (
        *model_in(model := tmp_path / "model", MODEL, "awq", False),
        "--max-num-seqs=8",
        "--gpu-memory-utilization=0.4",
    )
    (lock := tmp_path / "lock").touch()

    def step(name, **variables):
        command = sys.executable, "-m", "dev.whole_model.step_on_nvidia", model, tmp_path / name, lock
        done = run_as("gfx906", *command, TORCHINDUCTOR_COMPILE_THREADS="4", **variables)
        assert (tmp_path / name).exists(), done.stdout[-8000:]
        print(f"{name}: {(tmp_path / name).read_text()}")
        return json.loads((tmp_path / name).read_text())

    with ThreadPoolExecutor() as threads, lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        before = threads.submit(step, "before")
        tuned, _ = tool("tune", *flags, "--kv-cache-memory-bytes=4G", "--minutes=2.2", only="$")
        plan, _ = tool("serve", "--dry-run", *flags, only="$")
        held.close()
        before.result()
        after = step(
            "after", **{name: value for name, value in plan["env"].items() if name.startswith("VLLM_GFX")}
        )
    assert tuned["ok"] and tuned["candidates"] and (tuning.VARIABLE in plan["env"]) == bool(tuned["changes"])
    assert all(after[name] < 1.05 * before.result()[name] for name in after)
