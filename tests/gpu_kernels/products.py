"""What the tests of the kernels for packed weights share."""

from functools import partial

import pytest
import torch

from dev.fake_gpu.in_torch import moe_align_block_size
from vllm_gfx_card.block_weights import BLOCKS, blocks
from vllm_gfx_card.quantized_weights import Kind, matrix
from vllm_gfx_card.reference import normal
from vllm_gfx_kernels.quantized import launch
from vllm_gfx_kernels.quantized.layout import Decoder

GROUPED = {
    **{
        f"int4-g{group}{'-zeros' * zeros}": partial(matrix, group=group, zeros=zeros)
        for group, zeros in ((128, True), (128, False), (32, True), (32, False), (16, True))
    },
    **{
        f"{kind.name}-g{group}": partial(matrix, group=group, kind=kind)
        for kind in (Kind.INT8, Kind.FP8)
        for group in (32, 128)
    },
    "FP8-channel": partial(matrix, group=-1, kind=Kind.FP8),
    "NVFP4": partial(matrix, group=16, kind=Kind.NVFP4),
    "MXFP4": partial(matrix, group=32, kind=Kind.MXFP4),
}
KINDS = GROUPED | {
    kind.name: lambda *shape, dtype=None, kind=kind: blocks(*shape, kind=kind) for kind in BLOCKS
}
VARIANTS = {
    f"{name}-a{8 if rounds else 16}": (make, rounds)
    for name, make in KINDS.items()
    for rounds in (False, True)
    if make(16, 256).on().decoder.rounds(rounds) == rounds
}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
each_variant = pytest.mark.parametrize(("make", "rounds"), VARIANTS.values(), ids=VARIANTS)
each_dtype = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["fp16", "bf16"])
each_precision = pytest.mark.parametrize("rounds", [False, True], ids=["a16", "a8"])


def activations(tokens, inputs, dtype=torch.float16, rounds=False, weights=None, seed=1):
    """Where they will be rounded, each group is whole steps of its own size, which rounding leaves as they are."""
    x = normal(tokens, -(-inputs // 128) * 128, seed=seed)
    if rounds:
        is_wide = weights.on().decoder in (Decoder.INT4_128, Decoder.INT8_128)
        steps = (x.unflatten(1, (-1, 128 if is_wide else 32)) * 40).round().clamp(-127, 127)
        steps[..., 5] = 127
        x = (steps * (normal(*steps.shape[:2], 1, seed=seed + 1).round() - 5).exp2()).flatten(1)
    return x[:, :inputs].to(dtype).contiguous()


def without_subnormals(values):
    """gfx90a's products take them for zero."""
    return values.where(values.abs() >= torch.finfo(values.dtype).tiny, 0)


def magnitudes_of(weights, rounds):
    """What bounds each term of a sum. With rounding, a zero point is subtracted only after the product."""
    sizes = weights.exact().abs()
    return sizes + sizes.mean(-1, keepdim=True) if rounds else sizes


def assert_close(result, exact, magnitudes):
    """Half a unit in the last place, and what fp32's sums lose."""
    allowed = exact.abs() * torch.finfo(result.dtype).eps / 2 + magnitudes * 2**-21 + 2**-25
    assert result.shape == exact.shape
    assert ((result.double() - exact).abs() <= allowed).all()


def listed(choices, experts, expert_map):
    """As vLLM gives them: a tile of an expert that is elsewhere has -1."""
    tile = launch.tile_tokens(choices.numel() // experts)
    count = choices.numel() + (tile - 1) * experts
    slots, owners, used = (torch.zeros(size, dtype=torch.int32) for size in (count, -(-count // tile), 1))
    moe_align_block_size(choices, experts, tile, slots, owners, used, None)
    return launch.Listed(
        choices.numel(), tile, slots, owners if expert_map is None else expert_map[owners], used
    )


def held(choices, experts, expert_map):
    """Each choice's place among the experts that are here, or -1."""
    flat, count = choices.flatten().long(), experts if expert_map is None else len(expert_map)
    local = torch.where((flat >= 0) & (flat < count), flat % count, -1)
    return local if expert_map is None else torch.where(local < 0, -1, expert_map[local])


def integers(values):
    return torch.tensor(values, dtype=torch.int32)
