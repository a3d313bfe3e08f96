"""TRITON_ATTN and TRITON_MLA with our kernel in them. The platform registers these classes in place of vLLM's."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends import triton_attn
from vllm.v1.attention.backends.mla import triton_mla

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import gpu, is_on
from vllm_gfx_kernels.attention import launch

FP8 = torch.float8_e4m3fn
FP8_WITH_ONE_SCALE = ("fp8", "fp8_e4m3")
CACHES_OF_8_BITS = {
    **dict.fromkeys((*FP8_WITH_ONE_SCALE, "fp8_per_token_head"), FP8),
    "int8_per_token_head": torch.int8,
}


@cache
def device() -> tuple[int, bool]:
    return current_platform.num_compute_units(), not gpu().lacks_matrix_unit


def typed(kv_cache: Tensor, cache_type: str) -> Tensor:
    """vLLM keeps fp8 as plain bytes."""
    return kv_cache.view(CACHES_OF_8_BITS[cache_type]) if cache_type in CACHES_OF_8_BITS else kv_cache


class TritonImpl(triton_attn.TritonAttentionImpl):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.is_ours = (
            is_on(choice.ATTENTION)
            and self.attn_type in (AttentionType.DECODER, AttentionType.ENCODER_DECODER)
            and self.head_size in launch.FEW_ROWS
            and self.alibi_slopes is None
            and self.chunk_lookback < 0
        )
        if self.is_ours:
            self.supports_quant_query_input = False

    def takes(self, query: Tensor, kv_cache: Tensor, step: Any, output: Tensor) -> bool:
        return bool(
            self.is_ours
            and step is not None
            and step.num_actual_tokens
            and isinstance(step.causal, bool)
            and step.rswa_prefix_lens is None
            and query.dtype == output.dtype in (torch.float16, torch.bfloat16)
            and (kv_cache.dtype == query.dtype or self.kv_cache_dtype in CACHES_OF_8_BITS)
            and query.stride(2) == output.stride(2) == kv_cache.stride(3) == 1
        )

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: triton_attn.TritonAttentionMetadata,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Any:
        step, is_scaled = attn_metadata, output_scale is not None or output_block_scale is not None
        if is_scaled or not self.takes(query, kv_cache, step, output):
            return super().forward(
                layer, query, key, value, kv_cache, step, output, output_scale, output_block_scale
            )
        images = step.mm_prefix_range_tensor
        has_one_scale = self.kv_cache_dtype in FP8_WITH_ONE_SCALE
        ours = launch.Step(
            query[: step.num_actual_tokens],
            typed(kv_cache, self.kv_cache_dtype),
            output[: step.num_actual_tokens],
            starts=step.query_start_loc[: len(step.seq_lens) + 1],
            lengths=step.seq_lens,
            tables=step.block_table,
            most_queries=int(step.max_query_len),  # Chunked attention gives NumPy's.
            scale=self.scale,
            window=self.sliding_window[0] + 1,
            is_causal=step.causal,
            soft_cap=self.logits_soft_cap,
            sinks=self.sinks,
            images=images.int() if images is not None and layer.use_mm_prefix else None,
            window_cuts_images=getattr(layer, "mm_prefix_clamp_sliding_window", False),
            cache_scales=(layer._k_scale.view(1), layer._v_scale.view(1)) if has_one_scale else (None, None),
        )
        launch.attend(ours, *device())
        return output


class TritonBackend(triton_attn.TritonAttentionBackend):  # type: ignore[misc]
    @staticmethod
    def get_impl_cls() -> type:
        return TritonImpl


def takes_latent(config: Any) -> bool:
    model = config.model_config
    return (
        is_on(choice.ATTENTION)
        and (model.get_head_size(), getattr(model.hf_text_config, "kv_lora_rank", 0)) == launch.LATENT
        and config.cache_config.cache_dtype in ("auto", str(model.dtype)[6:], *FP8_WITH_ONE_SCALE)
    )


class LatentBuilder(triton_mla.TritonMLAMetadataBuilder):  # type: ignore[misc]
    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: Any) -> None:
        """vLLM's class would set memory aside for its own kernel, up to a gigabyte."""
        parent = (
            triton_mla.MLACommonMetadataBuilder
            if takes_latent(vllm_config)
            else triton_mla.TritonMLAMetadataBuilder
        )
        parent.__init__(self, kv_cache_spec, layer_names, vllm_config, device)
        self.supports_draft_decode_metadata_update = self.dcp_world_size == 1


class LatentImpl(triton_mla.TritonMLAImpl):  # type: ignore[misc]
    def reserve_workspace(self) -> None:
        if not takes_latent(self._vllm_config):
            super().reserve_workspace()

    def register_decode_warmup(self, kv_cache: Tensor, kv_cache_dtype: str) -> None:
        if not takes_latent(self._vllm_config):
            super().register_decode_warmup(kv_cache, kv_cache_dtype)

    def forward_mqa(self, q: Any, kv_c_and_k_pe_cache: Tensor, attn_metadata: Any, layer: Any) -> Any:
        if not takes_latent(self._vllm_config):
            return super().forward_mqa(q, kv_c_and_k_pe_cache, attn_metadata, layer)
        query = torch.cat(q, dim=-1) if isinstance(q, tuple) else q
        tables, lengths = attn_metadata.decode.block_table, attn_metadata.decode.seq_lens
        tokens, rest = divmod(len(query), len(lengths))
        if rest or (tokens > 1 and attn_metadata.causal and self.dcp_world_size > 1):
            raise NotImplementedError("MLA cannot decode these tokens together.")
        if tokens > 1 and not attn_metadata.causal and self.decode_sliding_window:
            # In a draft's block, every token has the window of the last.
            tables, lengths, tokens = (
                tables.repeat_interleave(tokens, 0),
                lengths.repeat_interleave(tokens),
                1,
            )
        out = query.new_empty(*query.shape[:2], self.kv_lora_rank)
        log_totals = query.new_empty(query.shape[:2], dtype=torch.float32)
        has_scale = self.kv_cache_dtype in FP8_WITH_ONE_SCALE
        step = launch.Step(
            *(query, typed(kv_c_and_k_pe_cache, self.kv_cache_dtype).unsqueeze(1), out),
            starts=torch.arange(0, len(query) + 1, tokens, dtype=torch.int32, device=query.device),
            lengths=lengths,
            tables=tables,
            most_queries=tokens,
            scale=self.scale,
            window=self.decode_sliding_window or 0,
            is_causal=bool(attn_metadata.causal),
            cache_scales=(layer._k_scale.view(1),) * 2 if has_scale else (None, None),
            log_totals=log_totals,
        )
        launch.attend(step, *device())
        return out, log_totals


class LatentBackend(triton_mla.TritonMLABackend):  # type: ignore[misc]
    @staticmethod
    def get_impl_cls() -> type:
        return LatentImpl

    @staticmethod
    def get_builder_cls() -> type:
        return LatentBuilder
