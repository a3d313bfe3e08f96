"""TRITON_ATTN and TRITON_MLA at the sizes of real steps. On gfx906 and RDNA these reach our kernel."""

from dataclasses import replace

import pytest
import torch

from vllm_gfx_card import latent
from vllm_gfx_card.unified import Batch
from vllm_gfx_hardware import choice

# Query heads, KV heads, the head size and the block size.
MODELS = {
    "Llama-3.2-1B": (32, 8, 64, 16),
    "Qwen2.5-7B": (28, 4, 128, 16),
    "Qwen3-4B": (32, 8, 128, 16),
    "Qwen3-30B-A3B": (32, 4, 128, 16),
    "Qwen3.5-35B-A3B": (16, 2, 256, 1056),
    "Gemma-4-31B": (32, 4, 512, 16),
}
STEPS = {
    "prefill": ((1024, 1024),),
    "long-decode": ((1, 16001),),
    "many-decodes": tuple((1, keys) for keys in range(1, 600, 12)),
    "speculation": ((4, 3000), (2, 70)),
    "sixteen-drafts": ((16, 3000),),
    "next-turn": ((100, 5000),),
    "mixed": ((1, 3000), (3, 1057), (0, 0), (5, 5), (301, 1400)),
}

pytestmark = pytest.mark.triton


def attend(batch):
    call, out = batch.prepare("cuda")
    call()
    return out


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("model", MODELS)
def test_a_step(model, step, compare):
    batch = Batch(STEPS[step], *MODELS[model])
    compare(attend(batch), batch.expected())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_sliding_window_with_sinks_and_a_soft_cap(dtype, compare):
    batch = Batch(STEPS["mixed"], 4, 1, 256, window=512, dtype=dtype, soft_cap=2, has_sinks=True)
    compare(attend(batch), batch.expected())


@pytest.mark.parametrize("cache_type", ["int8_per_token_head", "fp8_per_token_head", "fp8"])
def test_drafts_on_a_cache_of_8_bits(cache_type, card, compare):
    if not choice.ATTENTION.is_for(card):
        pytest.skip("vLLM's kernel keeps these caches here")
    batch = Batch(((3, 1500), (1, 70)), 12, 2, 256, block_size=784, cache_type=cache_type)
    compare(attend(batch), batch.expected())


@pytest.mark.parametrize("is_cut", [False, True])
def test_images_in_a_window(is_cut, compare):
    images = (((0, 0), (0, 0)), ((900, 1056), (0, 0)), ((1000, 1279), (1300, 1399)))
    batch = Batch(((1, 3000), (3, 1057), (301, 1400)), 4, 2, 256, window=128, dtype=torch.bfloat16)
    batch = replace(batch, images=images, window_cuts_images=is_cut)
    compare(attend(batch), batch.expected())


@pytest.mark.parametrize("queries", [1, 2])
def test_a_latent_decode(queries, compare):
    decode = latent.Decode((3000, 70, 2), queries=queries)
    compare(decode.prepare("cuda")()[0], decode.expected()[0])


def test_a_graph_follows_the_lengths_that_it_is_replayed_with(compare):
    batch = Batch(((1, 3000), (1, 70)), *MODELS["Qwen3-4B"])
    lengths = torch.ones(2, dtype=torch.int32, device="cuda")
    call, out = batch.prepare("cuda", seqused_k=lengths, max_seqlen_k=1)
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    lengths.copy_(torch.tensor([keys for _, keys in batch.lengths]))
    graph.replay()
    compare(out, batch.expected())
