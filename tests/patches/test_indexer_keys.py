"""vLLM's kernel that caches the keys of a sparse indexer, as machine code in the interpreter."""

import numpy as np
import torch

from dev import interpreter
from dev.audit import hip_audit
from dev.setup import hip, source

TARGET, FILE, HEAD = "gfx906", "csrc/cache_kernels.cu", 128


def test_float32_keys_are_cached():
    tree = source.patched([TARGET])
    code = hip_audit.build(tree).code_object(FILE, TARGET).read_bytes()
    names = [each.name for each in hip_audit.kernels(tree, TARGET, FILE)]
    [name] = [each for each in names if "indexer_k_quant_and_cache_kernelIfh" in each]
    keys = np.random.default_rng(0).normal(size=HEAD).astype(np.float32)
    cache = np.zeros(HEAD + 4, np.uint8)
    sizes = [np.int32(HEAD), np.int32(HEAD), np.int32(1), np.int64(cache.size)]
    arguments = [keys, cache, np.zeros(1, np.int64), *sizes, np.bool_(False), np.bool_(False)]
    program = interpreter.Program(code, hip.toolchain().objdump)
    interpreter.launch(program, name, grid=1, block=(32, 4), arguments=arguments)
    values = torch.from_numpy(cache[:HEAD]).view(torch.float8_e4m3fn).float().numpy()
    np.testing.assert_allclose(values * cache[HEAD:].view(np.float32), keys, rtol=0.07, atol=1e-3)
