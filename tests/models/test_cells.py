"""A sample of the table of models, checked again. `scripts/models --again` does the whole."""

from dataclasses import replace
from functools import cache

import pytest

from dev.emulator import rocm_platform
from dev.setup.workspace import PINS
from vllm_gfx.models import cells

TARGET = "gfx906"
SAMPLE = [("Qwen3-30B-A3B", "awq"), ("all-MiniLM-L6-v2", "16-bit")]
GIB = 2**30


def on_the_gpu(function, *arguments):
    def pretending():
        from dev.models import check

        return function(check, check.pretend(TARGET), *arguments)

    return rocm_platform.forked(pretending)


def sample(check, gpu):
    from dataclasses import asdict

    from dev.models import checkpoints

    odd = checkpoints.config("Qwen3-8B", "16-bit") | {"quantization_config": {"quant_method": "made-up"}}
    return [asdict(check.check(gpu, TARGET, *each)) for each in SAMPLE], check.run(gpu, odd, []).refusal


checked = cache(lambda: on_the_gpu(sample))


@pytest.mark.parametrize(("place", "pair"), list(enumerate(SAMPLE)), ids=str)
def test_a_cell_is_as_recorded(place, pair):
    found, recorded = cells.Cell(**checked()[0][place]), cells.cell(TARGET, *pair)
    assert found.runs and replace(found, evidence={}) == replace(recorded, evidence={})
    assert all(found.evidence[key] == recorded.evidence[key] for key in ("dtype", "steps", "ours"))


def test_what_vllm_refuses_is_a_refusal():
    assert "made-up" in checked()[1]


def test_every_cell_is_of_this_vllm():
    assert {cell.evidence["vllm"] for cell in cells.recorded().values()} == {PINS["vllm"]["version"]}


def whole(check, gpu, name):
    """Every layer, in 32 GiB that vLLM measures: with the launcher's flags, and then with vLLM's own defaults."""
    from dev.models import checkpoints
    from dev.models.gpu import compile_nothing

    compile_nothing()
    settings = checkpoints.config(name, "w4a16", is_cut=False)
    fitted = check.run(gpu, settings, check.planned(TARGET, settings, [], 18 * GIB).argv[3:])
    return fitted.refusal, fitted.context, fitted.weights_bytes, check.run(gpu, settings, []).refusal


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Qwen3.5-27B", "Gemma-4-31B"])
def test_a_4_bit_model_starts_on_an_mi50_only_with_the_launchers_flags(name):
    refusal, context, weights, without = on_the_gpu(whole, name)
    print(f"{name}: {weights / GIB:.1f} GiB of weights and {context} tokens; by default: {without}")
    assert (refusal, round(weights / GIB)) in [("", size) for size in range(16, 22)] and context >= 16384
    assert "KV cache" in without
