"""Run by the engine's Python: loads vLLM's kernels as on a processor with AMX, and prints what it found."""

import json

import numpy
import torch

for feature in ("avx512", "avx512_bf16", "amx_tile", "amx_fp16"):
    setattr(torch.cpu, f"_is_{feature}_supported", lambda: True)

from torchvision.transforms.v2.functional import resize  # noqa: E402
from vllm.model_executor.layers.utils import dispatch_cpu_unquantized_gemm  # noqa: E402
from vllm.multimodal.audio import AudioResampler  # noqa: E402
from vllm.platforms import current_platform  # noqa: E402
from vllm.v1.attention.backends.cpu_attn import _get_attn_isa  # noqa: E402

layer = torch.nn.Linear(64, 32, dtype=torch.bfloat16).requires_grad_(False)
rows = torch.ones(3, 64, dtype=torch.bfloat16)
expected = layer(rows)
dispatch_cpu_unquantized_gemm(layer, remove_weight=True)
found = {
    "image": resize(torch.zeros(3, 8, 8), [4, 2]).shape,
    "sound": len(AudioResampler(target_sr=16000).resample(numpy.zeros(800, "float32"), orig_sr=8000)),
    "attention": _get_attn_isa(torch.bfloat16, 128, 64),
    "standalone": current_platform.uses_standalone_cpu_model_runner(),
    "product": torch.equal(layer.cpu_linear(rows, layer.weight, layer.bias), expected),
    "operators": [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("_C::")],
}
print(json.dumps(found))
