"""The sparse attention of Qwen3.8-Flash-Next and Qwen4, with our tiles: it matches float64, within its registers."""

from unittest import mock

import pytest
import torch

from dev.fake_gpu import triton_offline
from dev.fake_gpu.triton_launch import execute
from dev.models import matrix
from gpu_kernels.test_tiles import ONE_OF_EACH_KIND, on, spills
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import vllm

PAGE, RATIO = 48, 4
TABLE = torch.tensor([[1, 0]], dtype=torch.int32)


def launched(name, *arguments, run=execute):
    function = getattr(vllm("models.qwen4_exp.amd.ops.qsa"), name)
    with mock.patch.object(torch.Tensor, "is_cuda", True), triton_offline.capture(run) as launches:
        return function(*arguments), max(spills(launches).values())


def normal(*shape, seed):
    return reference.normal(*shape, seed=seed).bfloat16()


def scores():
    """The indexer's: each of two queries against the compressed keys before it."""
    query, cache = normal(2, 4, 128, seed=1), normal(2, PAGE, 1, 128, seed=2)
    positions, length = torch.tensor([279, 283]), torch.tensor([284], dtype=torch.int32)
    arguments = query, cache, TABLE, torch.zeros(2, dtype=torch.int32), positions, length, RATIO
    (found, visible), spilled = launched("qsa_mqa_paged", *arguments)
    assert visible.tolist() == [70, 71]
    expected = (query.double() @ cache[TABLE[0]].flatten(0, 2).double().T).relu().sum(1) / 128**0.5
    return reference.error(found[:, :70], expected[:, :70]), spilled


def attention(rows=1, run=execute):
    """Twelve heads share each key. vLLM takes its widest tile from 32 rows."""
    query = normal(rows, 12, 256, seed=1)
    keys, values = (normal(2, PAGE, 1, 256, seed=seed) for seed in (2, 3))
    chosen = torch.arange(3, 2 * PAGE, 3, dtype=torch.int32)
    indices = torch.cat([chosen, chosen.new_full([2051 - len(chosen) if rows > 1 else 1], -1)]).repeat(
        rows, 1
    )
    arguments = query, keys, values, indices, TABLE, torch.zeros(rows, dtype=torch.int32)
    found, spilled = launched("qsa_sparse_paged_attention", *arguments, run=run)
    keys, values = (each[TABLE[0]].flatten(0, 2)[chosen].double() for each in (keys, values))
    return reference.error(found, (query.double() @ keys.T / 16).softmax(-1) @ values), spilled


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ONE_OF_EACH_KIND)
def test_it_matches_float64_and_keeps_to_its_budget(gpu):
    indexer, decode, prefill = on(gpu, lambda: [scores(), attention(), attention(600, lambda _: None)])
    assert max(indexer[0], decode[0]) < reference.limit(torch.bfloat16)
    assert indexer[1] <= matrix.allowed("_qsa_mqa_paged_kernel", gpu)
    assert max(decode[1], prefill[1]) <= matrix.allowed("_qsa_sparse_paged_gqa_splitk_kernel", gpu)
