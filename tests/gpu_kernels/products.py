"""What the tests of the 4-bit and 8-bit kernels share."""

import pytest
import torch

from dev.fake_gpu import hip_host
from dev.fake_gpu.in_torch import moe_align_block_size
from vllm_gfx_card.quantized_weights import Kind

KINDS = {
    **{
        f"int4-g{group}-{zeros}": {"group": group, "zeros": zeros}
        for group in (32, 128)
        for zeros in (False, True)
    },
    **{
        f"{kind.name}-g{group}": {"group": group, "kind": kind}
        for kind in (Kind.INT8, Kind.FP8)
        for group in (32, 128)
    },
    "FP8-channel": {"group": -1, "kind": Kind.FP8},
    "MXFP4": {"group": 32, "kind": Kind.MXFP4},
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
each_dtype = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["fp16", "bf16"])


def in_float16(target, x):
    return (x, None) if x.dtype == torch.float16 else hip_host.call("to_float16", x, target=target).result


def assert_close(result, exact, magnitudes, tiled):
    """Half a unit in the last place, and what fp32's sums lose. A tile also rounds scales and weights to fp16."""
    allowed = (
        exact.abs() * torch.finfo(result.dtype).eps / 2 + magnitudes * 2 ** (-13 if tiled else -21) + 2**-25
    )
    assert result.shape == exact.shape
    assert ((result.double() - exact).abs() <= allowed * (2 if tiled else 1)).all()


def tiles_of(choices, experts, expert_map):
    """As vLLM gives them: a tile of an expert that is elsewhere has -1."""
    count = choices.numel() + 15 * experts
    slots, owners, used = (torch.empty(size, dtype=torch.int32) for size in (count, -(-count // 16), 1))
    moe_align_block_size(choices, experts, 16, slots, owners, used, None)
    return slots, owners if expert_map is None else expert_map[owners], used


def held(choices, experts, expert_map):
    """Each choice's place among the experts that are here, or -1."""
    flat, count = choices.flatten().long(), experts if expert_map is None else len(expert_map)
    local = torch.where((flat >= 0) & (flat < count), flat % count, -1)
    return local if expert_map is None else torch.where(local < 0, -1, expert_map[local])


def integers(values):
    return torch.tensor(values, dtype=torch.int32)
