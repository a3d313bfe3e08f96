"""The attention backends that our platform registers in place of vLLM's, besides those with our own kernel."""

from typing import Any

from torch import Tensor
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends import flash_attn, flash_attn_diffkv, rocm_octave_attn

from vllm_gfx.engine import flash


class FlashImpl(flash_attn.FlashAttentionImpl):  # type: ignore[misc]
    """vLLM's class calls its own CUDA build of flash-attention."""

    supports_dcp = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.vllm_flash_attn_version = flash.VERSION

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Any,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_scale is not None or output_block_scale is not None:
            raise NotImplementedError("FLASH_ATTN cannot apply output quantization.")
        if (step := attn_metadata) is None:  # vLLM is measuring the model's memory.
            return output.fill_(0)
        tokens, behind = step.num_actual_tokens, self.sliding_window[0]
        if self.attn_type in (AttentionType.ENCODER, AttentionType.ENCODER_ONLY):
            is_causal, keys = (
                False,
                {"k": key[:tokens], "v": value[:tokens], "max_seqlen_k": step.max_query_len},
            )
        else:
            k, v = kv_cache.transpose(1, 2).split(self.head_size, dim=-1)
            pages = {"seqused_k": step.seq_lens, "block_table": step.block_table}
            is_causal, keys = step.causal, {"k": k, "v": v, "max_seqlen_k": step.max_seq_len, **pages}
        flash.flash_attn_varlen_func(
            q=query[:tokens],
            out=output[:tokens],
            cu_seqlens_q=step.query_start_loc,
            max_seqlen_q=step.max_query_len,
            softmax_scale=self.scale,
            causal=is_causal,
            alibi_slopes=self.alibi_slopes,
            window_size=self.sliding_window if is_causal is True else (behind, behind),
            softcap=self.logits_soft_cap,
            **keys,
        )
        return output


class FlashBackend(flash_attn.FlashAttentionBackend):  # type: ignore[misc]
    @staticmethod
    def get_impl_cls() -> type:
        return FlashImpl

    @classmethod
    def supports_rswa(cls) -> bool:
        return False

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return False


class MissingFlashDiffKVBackend(flash_attn_diffkv.FlashAttentionDiffKVBackend):  # type: ignore[misc]
    @staticmethod
    def get_impl_cls() -> type:
        raise NotImplementedError("FLASH_ATTN_DIFFKV cannot run on ROCm. Use TRITON_ATTN_DIFFKV.")


class MissingOctaveBackend(rocm_octave_attn.RocmOctaveAttentionBackend):  # type: ignore[misc]
    """vLLM accepts all of RDNA 3, though csrc/attention/octave_arch.cuh names only some of it."""

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return False
