"""Whole models through vLLM's own engine and dispatch, with their kernels in the interpreter."""

import json
import math
import re
import struct
import subprocess
import sys
from dataclasses import asdict

import pytest
import torch

from dev import interpreter
from dev.fake_gpu import interpreted, rocm_platform
from dev.setup import flash_attn, small_models
from dev.setup.workspace import ROOT
from dev.whole_model import checkpoints, comparison
from vllm_gfx_kernels.quantized import geometry

TOLERANCE = 0.02
S_NOP = struct.pack("<I", 0xBF800000)
# Each kernel of ours, by a part of its name, and an instruction that it computes with.
OURS = {
    "wvSplitK_dot": "v_dot2",
    "gfx_quantized_few": "v_dot2",
    "gfx_quantized_prepare": "global_store",
    "gfx_quantized_many": "v_dot2",
    "gfx_quantized_expand": "v_cvt_f32_u",
    "gfx_attentionI": "v_dot2",
}


def with_a_fault(program, kernel, opcode):
    """The program with every third of those instructions taken out of the kernel's machine code."""
    function, code = program.functions[kernel], bytearray(program.code_object)
    start, offset, found = code.index(function.code), 0, 0
    while offset < len(function.code):
        instruction = program.instruction_at(function.address + offset)
        size = 4 * len(instruction.words)
        if instruction.opcode.startswith(opcode):
            if found % 3 == 0:
                code[start + offset : start + offset + size] = S_NOP * (size // 4)
            found += 1
        offset += size
    assert found
    return interpreter.Program(bytes(code), program.objdump)


@pytest.fixture(scope="module")
def one_layer(tmp_path_factory):
    """The outcome with no fault, and with one in each kernel. The long prompt has weights expanded."""
    folder = tmp_path_factory.mktemp("one-layer")

    def runs():
        expected, tally = checkpoints.save_tiny("one-layer,int4", folder)[1], interpreted.Tally()
        geometry.MOST_PACKED_TOKENS["none"] = geometry.MOST_FEW_TOKENS = 32
        prompt, launch = torch.randint(checkpoints.VOCABULARY, [33]).tolist(), interpreter.launch

        def run(faulty):
            def planted(program, name, **rest):
                hit = faulty and re.search(faulty, name)
                return launch(with_a_fault(program, name, OURS[faulty]) if hit else program, name, **rest)

            interpreter.launch = planted
            tally.clear()
            result = interpreted.answer(llm, prompt, 2, 20)
            if result.outputs[0].finish_reason == "error":  # Its logits are not finite.
                return {"worst": math.inf}
            ran = {"launches": dict(tally.launches), "in_torch": dict(tally.in_torch)}
            return ran | asdict(comparison.compare(expected, [result]))

        with interpreted.start(folder, "gfx906", 40, tally) as llm:
            # A fault can leave NaN in the cache, so each gets a copy of the engine.
            return {"": run(""), **{faulty: rocm_platform.forked(run, faulty) for faulty in OURS}}

    return rocm_platform.forked(runs)


def test_one_layer_matches_transformers(one_layer):
    outcome = one_layer[""]
    assert outcome["compared"] >= 40
    assert outcome["worst"] < TOLERANCE


def test_vllms_own_dispatch_reaches_each_kernel(one_layer):
    expected = dict.fromkeys(("gfx_quantized_expand", "gfx_quantized_prepare", "gfx_quantized_many"), 2)
    expected |= {
        "gfx_quantized_few": 4,
        "wvSplitK_dot": 3,
        "gfx_attention": 2,
        "gfx_attention_merge": 2,
        "reshape_and_cache_kernel_flash": 2,
    }
    assert one_layer[""]["launches"].items() >= expected.items()
    assert one_layer[""]["in_torch"]["rocBLAS"] == 3  # The prefill's two projections and its router.


@pytest.mark.parametrize("kernel", OURS)
def test_a_fault_in_a_kernel_is_caught(one_layer, kernel):
    assert one_layer[kernel]["worst"] > TOLERANCE


@pytest.mark.parametrize("target", ["gfx906", pytest.param("gfx1030", marks=pytest.mark.slow)])
def test_a_moe_with_a_shared_expert_matches_transformers(target, tmp_path):
    """Both steps are short enough for the two launches of a decode."""

    def run():
        expected, tally = checkpoints.save_tiny("shared-expert,int4", tmp_path)[1], interpreted.Tally()
        with interpreted.start(tmp_path, target, 8, tally) as llm:
            tally.clear()
            result = interpreted.answer(llm, [5, 300, 41], 2, 20)
        return tally.launches, tally.in_torch, asdict(comparison.compare(expected, [result]))

    launches, in_torch, errors = rocm_platform.forked(run)
    # In each step, the router and lm_head are the only products in 16 bits.
    assert launches.items() >= {"gfx_quantized_few": 8, "wvSplitK_dot": 4}.items()
    assert not in_torch.keys() & {"rocBLAS", "silu_and_mul", "moe_sum"}
    assert errors["compared"] >= 40 and errors["worst"] < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx906", "gfx908", "gfx1030", "gfx1151", "gfx1201"])
def test_flash_attn_matches_transformers(target, tmp_path):
    """The prompt is longer than a step, a page and the model's window."""

    def run():
        settings = checkpoints.SHAPE | {"model_type": "mistral", "sliding_window": 12}
        model = checkpoints.save_random(settings, tmp_path)
        expected, tally = checkpoints.reference(model), interpreted.Tally()
        sys.path.insert(0, str(flash_attn.patched()))
        with interpreted.start(model, target, 24, tally, attention_backend="FLASH_ATTN") as llm:
            tally.clear()
            result = interpreted.answer(llm, torch.randint(checkpoints.VOCABULARY, [37]).tolist(), 3, 20)
        return tally.launches, asdict(comparison.compare(expected, [result]))

    launches, errors = rocm_platform.forked(run)
    assert launches["attn_fwd"] >= 2 * 4 and not [name for name in launches if "attention" in name]
    assert errors["compared"] >= 60 and errors["worst"] < TOLERANCE


def emulate(*arguments):
    return subprocess.run([ROOT / "scripts/emulate", *arguments], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize(
    ("flags", "kernel"),
    [
        ([], "wvSplitK_dot"),
        (["--int4"], "gfx_quantized_few"),
        (["--gguf"], "gfx_quantized_few"),
        # After "is", " Paris" and " the" are close, and in FP8 transformers too prefers " the".
        (["--fp8", "--prompt", "The capital of France is the city of"], "gfx_quantized_few"),
    ],
)
@pytest.mark.parametrize("target", ["gfx906", "gfx1030"])
def test_smollm2_knows_the_capital_of_france(target, flags, kernel):
    model = small_models.download()
    done = emulate(model, "--prompt", "The capital of France is", "--json", "--target", target, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["text"].startswith(" Paris") and report["text"] != " Paris"
    assert report["launches"][kernel] >= 2 * 30 * 4
    assert "rocBLAS" not in report["in_torch"]


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("flags", [[], ["--fast"]])
@pytest.mark.parametrize("target", ["gfx906", "gfx1100", "gfx1151", "gfx1201"])
def test_smollm2_in_4_bits_answers_with_and_without_fast(target, flags):
    words = "--prompt", "The capital of France is", "--json", "--int4", "--target", target
    done = emulate(small_models.download(), *words, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["text"].startswith(" Paris") and report["launches"]["gfx_quantized_few"] >= 2 * 30 * 4
    assert ("gfx_head_exact" in report["launches"]) == bool(flags)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "gfx942"], "and not as gfx942"),
        (["--target", "gfx960"], "gfx960"),
        (["--max-tokens", "0"], "at least 1"),
    ],
)
def test_bad_arguments_get_a_message(arguments, message):
    done = emulate("--prompt", "Hello", *arguments)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)
