"""Debian's llama.cpp gives right answers here. Its code runs on cards, and we neither wrote nor built it."""

import pytest

from dev.counts import published
from dev.counts.llama_cpp import binary, formats, kernels
from dev.interpreter import vector
from dev.setup.workspace import Failure

pytestmark = [pytest.mark.slow, pytest.mark.network]
every_chip = pytest.mark.parametrize("target", binary.MACHINES.values())


@every_chip
@pytest.mark.parametrize("format", formats.FORMATS)
@pytest.mark.parametrize(("columns", "tokens"), [(768, 1), (2560, 1), (9728, 1), (2048, 4), (2048, 8)])
def test_a_few_tokens(target, format, columns, tokens):
    run = kernels.few_tokens(target, format, columns, tokens)
    assert run.counts.buffers["argument 0"].read >= run.needed


@every_chip
@pytest.mark.parametrize("tokens", [1, 8])
def test_a_few_tokens_in_fp16(target, tokens):
    run = kernels.few_tokens_in_fp16(target, 2048, tokens)
    assert run.counts.buffers["argument 0"].read == run.needed


@every_chip
@pytest.mark.parametrize("format", formats.FORMATS)
def test_prefill(target, format):
    opcodes = kernels.prefill(target, format, 512).counts.opcodes
    assert ("v_wmma_i32_16x16x16_iu8" in opcodes) == (target == "gfx1100")


@every_chip
@pytest.mark.parametrize(("group", "queries"), [(4, 1), (8, 16)])
def test_attention(target, group, queries):
    run = kernels.attention(target, group, queries, 256)
    assert run.counts.buffers["argument 1"].read >= run.needed / 2


@pytest.mark.parametrize(
    "case", published.PUBLISHED, ids=lambda case: f"{case.target} {case.format} {case.test}"
)
def test_the_time_model_is_near_the_published_speed(case):
    assert published.speed(case) == pytest.approx(case.speed, rel=published.TOLERANCE)


def test_a_wrong_instruction_is_noticed(monkeypatch):
    monkeypatch.setitem(vector.OPS, "v_dot4c_i32_i8", vector.OPS["v_fmac_f32"])
    monkeypatch.setattr(binary, "loaded", binary.loaded.__wrapped__)
    with pytest.raises(Failure, match="mul_mat_vec_q is wrong"):
        kernels.few_tokens("gfx1030", "Q4_0", 768, 1)
