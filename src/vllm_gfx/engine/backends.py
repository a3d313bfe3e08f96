"""The attention backends that our platform registers in place of vLLM's, on the chips that need them."""

from typing import Any

from vllm.v1.attention.backends import rocm_octave_attn, triton_attn, triton_attn_diffkv


class UnroundedQueries:
    """With an fp8 cache, vLLM rounds the queries and the attention weights to fp8. That gains nothing here."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_quant_query_input = False


class TritonImpl(UnroundedQueries, triton_attn.TritonAttentionImpl):  # type: ignore[misc]
    pass


class TritonDiffKVImpl(UnroundedQueries, triton_attn_diffkv.TritonAttentionDiffKVImpl):  # type: ignore[misc]
    pass


class TritonBackend(triton_attn.TritonAttentionBackend):  # type: ignore[misc]
    @staticmethod
    def get_impl_cls() -> type:
        return TritonImpl


class TritonDiffKVBackend(triton_attn_diffkv.TritonAttentionDiffKVBackend):  # type: ignore[misc]
    @staticmethod
    def get_impl_cls() -> type:
        return TritonDiffKVImpl

    @classmethod
    def set_head_size_v(cls, head_size_v: int) -> None:
        """vLLM reads the size from its own class."""
        triton_attn_diffkv.TritonAttentionDiffKVBackend.set_head_size_v(head_size_v)


class MissingOctaveBackend(rocm_octave_attn.RocmOctaveAttentionBackend):  # type: ignore[misc]
    """vLLM accepts all of RDNA 3, though csrc/attention/octave_arch.cuh names only some of it."""

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return False
