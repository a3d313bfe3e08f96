"""DeepSeek-V4's indexer quantises Q to the fp8 type that K is cached in."""

import pytest

from regressions.probes import Revert, launches
from vllm_gfx_card import indexer

# In Triton's words, fp8e4b8 is e4m3fnuz and fp8e4nv is e4m3fn.
EXPECTED = {"gfx942": ("*fp8e4b8", 224.0), "gfx950": ("*fp8e4nv", 448.0)}
QUANTISER = "vllm.models.deepseek_v4.common.ops.fused_indexer_q:fused_indexer_q_rope_quant"
REVERTS = {
    "type": Revert(QUANTISER, "current_platform.fp8_dtype()", "torch.float8_e4m3fn"),
    "maximum": Revert(QUANTISER, "224.0 if use_fnuz else 448.0", "448.0"),
}


def check(on, target, reverts=()):
    pointer, maximum = EXPECTED[target]
    [query] = on(target, launches, indexer.quantise_query, True, reverts)
    write, gather = on(target, launches, indexer.quantise_key, True)
    assert write.types["kv_cache_ptr"] == gather.types["kv_cache_ptr"] == pointer
    assert query.types["index_q_fp8_ptr"] == pointer, "Q has the wrong type"
    assert query.constants["USE_FNUZ"] == write.constants["IS_FNUZ"] == (target == "gfx942")
    assert query.constants["FP8_MAX"] == maximum, "Q has the wrong maximum"


@pytest.mark.parametrize("target", EXPECTED)
def test_q_and_k_are_dispatched_and_compiled_with_one_type(on, target):
    check(on, target)


@pytest.mark.parametrize("part", REVERTS)
def test_the_check_fails_without_the_fix(on, part):
    with pytest.raises(AssertionError, match=f"Q has the wrong {part}"):
        check(on, "gfx942", [REVERTS[part]])
