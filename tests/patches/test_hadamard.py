"""The rotations that compressed-tensors applies to a layer's input or output."""

from functools import reduce
from types import SimpleNamespace

import torch

from dev.fake_gpu import rocm_platform
from dev.setup import source
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import vllm

SYLVESTER = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 4) / 4


def errors():
    module = vllm("model_executor.layers.quantization.compressed_tensors.transform.module")
    module.dispatch_unquantized_gemm = lambda: lambda _layer, *given: torch.nn.functional.linear(*given)
    found = []
    for head_dim, x in ((None, reference.normal(3, 16, seed=0)), (16, reference.normal(3, 48, seed=1))):
        transform = SimpleNamespace(
            scheme=SimpleNamespace(type="hadamard", head_dim=head_dim), args=SimpleNamespace(inverse=False)
        )
        layer = SimpleNamespace(transforms=[transform], weight=SimpleNamespace(partitions={0: SYLVESTER}))
        expected = x @ torch.block_diag(*[SYLVESTER] * (x.size(1) // 16))
        found.append(reference.error(module.HadamardTransform.forward(layer, x), expected))
    return found


def test_a_rotation_is_the_checkpoints_matrix():
    assert max(rocm_platform.run(source.patched(["gfx906"]), "gfx906", errors)) < 1e-6
