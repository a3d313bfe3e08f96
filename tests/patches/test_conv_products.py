"""The convolution of Mamba layers in bfloat16, on a chip that cannot multiply in it."""

import torch

from dev.emulator import rocm_platform, triton_offline
from dev.emulator.triton_launch import execute
from dev.setup import source
from vllm_gfx_card import reference

TARGET, CHANNELS, WIDTH, PROMPT = "gfx1030", 64, 4, 5


def worst_error():
    """Of a prompt and one more token, each output relative to its own size."""
    triton_offline.install(TARGET)
    from vllm.model_executor.layers.mamba.ops.causal_conv1d import causal_conv1d_fn, causal_conv1d_update

    x = reference.normal(PROMPT + 1, CHANNELS, seed=0).bfloat16()
    weight = reference.normal(CHANNELS, WIDTH, seed=1).bfloat16()
    states, slot = x.new_zeros(2, WIDTH - 1, CHANNELS).mT, torch.tensor([1]).int()
    starts = torch.tensor([0, PROMPT]).int()
    with triton_offline.capture(execute):
        prefill = causal_conv1d_fn(
            x[:PROMPT].T, weight, None, states, starts, slot, torch.tensor([False]), None
        )
        decode = causal_conv1d_update(x[PROMPT:].clone(), states, weight, conv_state_indices=slot)
    windows = torch.nn.functional.pad(x.T.double(), (WIDTH - 1, 0)).unfold(1, WIDTH, 1)
    expected = (windows * weight.double()[:, None]).sum(-1)
    return ((torch.cat([prefill, decode.T], 1) - expected) / expected).abs().max().item()


def test_a_prefill_and_a_decode_match_float64():
    assert rocm_platform.run(source.patched([TARGET]), TARGET, worst_error) < 2**-7
