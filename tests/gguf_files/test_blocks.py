"""The step from GGUF's blocks to codes, scales and minors, against the `gguf` library."""

import gguf
import pytest
import torch
from gguf import GGMLQuantizationType as Kind
from gguf.quants import IQ4_NL, MXFP4

from dev.whole_model import gguf_blocks
from vllm_gfx_kernels.gguf import blocks, stored
from vllm_gfx_kernels.gguf.stored import Stored

TABLE, E2M1 = torch.tensor(IQ4_NL.kvalues), torch.tensor(MXFP4.kvalues) / 2
FORMULAS = {
    "INT4": lambda q, s, m: s * (q - 8),
    "INT8": lambda q, s, m: s * (q - 128),
    **dict.fromkeys(("Q4_1", "Q5_1"), lambda q, s, m: s[..., 0] * q + s[..., 1]),
    "Q5_0": lambda q, s, m: s * (q - 16),
    **dict.fromkeys(("Q4_K", "Q5_K"), lambda q, s, m: s[..., 0] * m[..., 0] * q - s[..., 1] * m[..., 1]),
    "Q6_K": lambda q, s, m: s * m * (q - 32),
    "IQ4_NL": lambda q, s, m: s * TABLE[q],
    "IQ4_XS": lambda q, s, m: s * m * TABLE[q],
    "MXFP4": lambda q, s, m: (s - 127).exp2() * E2M1[q],
}
"""As `layout.Format` states them."""


def random(kind, *shape):
    torch.manual_seed(0)
    data = torch.from_numpy(gguf_blocks.random_blocks(kind, *shape))
    return Stored.at(data.flatten(), 0, kind, shape)


@pytest.mark.parametrize("shape", [(5, 768), (3, 5, 256)])
@pytest.mark.parametrize("kind", blocks.OURS, ids=lambda kind: kind.name)
def test_nothing_is_lost(kind, shape):
    tensor, last = random(kind, *shape), len(shape) - 1
    codes, *others = blocks.unpacked(kind, tensor.data)
    scales, minors = (
        None if each is None else each.float().repeat_interleave(shape[-1] // each.size(last), last)
        for each in others
    )
    assert torch.equal(FORMULAS[blocks.OURS[kind][0].name](codes.long(), scales, minors), tensor.values())


@pytest.mark.parametrize("kind", blocks.OURS, ids=lambda kind: kind.name)
def test_repacked_weights_take_at_most_a_twentieth_more(kind):
    tensor = random(kind, 32, 2880 if gguf.GGML_QUANT_SIZES[kind][0] == 32 else 512)
    assert blocks.repacked(kind, tensor.data).nbytes <= 1.05 * tensor.data.nbytes


def test_mxfp4_is_the_same_as_q5_0():
    tensor = random(Kind.MXFP4, 7, 96)
    tensor.data[0, :, 0] = torch.tensor([104, 127, 139])
    assert torch.equal(Stored(Kind.Q5_0, blocks.as_q5_0(tensor.data)).values(), tensor.values())


@pytest.mark.parametrize(("shape", "alternate"), [((40, 64), False), ((5, 8, 64), False), ((5, 8, 64), True)])
def test_slices_are_whole_tiles_or_whole_experts(shape, alternate, monkeypatch):
    monkeypatch.setattr(stored, "WEIGHTS_AT_ONCE", 2048)
    first = random(Kind.Q8_0, *shape)
    second = Stored(first.kind, first.data.flip(-2))
    pieces = list(stored.slices([first, second], torch.device("cpu"), alternate))
    assert [len(each) for each in pieces] == ([32, 32, 16] if len(shape) == 2 else [2, 2, 1])
    rows = Stored(first.kind, torch.cat(pieces)).values()
    assert torch.equal(rows[..., 1::2, :] if alternate else rows[..., shape[-2] :, :], second.values())


@pytest.mark.parametrize(
    ("columns", "needs_order"),
    [
        ([4, 5, 6, 7], False),
        ([4, 5, 6, 7, 0, 1, 2, 3], False),
        ([0, 1, 4, 5, 2, 3, 6, 7], True),
        ([2, 3, 4], True),
    ],
)
def test_any_columns_are_served_by_whole_blocks(columns, needs_order):
    weights, x = torch.arange(1.0, 13) ** 2, torch.arange(1.0, len(columns) + 1)
    chosen, order = stored.whole_blocks(torch.tensor(columns), 4)
    inputs = x if order is None else torch.cat([x, torch.zeros(1)])[order]
    assert (inputs @ weights.view(3, 4)[chosen].flatten(), order is not None) == (
        x @ weights[columns],
        needs_order,
    )
