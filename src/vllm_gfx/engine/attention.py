"""Keeps a layer off an attention backend that would accept one of its arguments and then leave it out."""

from dataclasses import dataclass

from vllm_gfx_hardware import choice

ROCM, TRITON = "ROCM_ATTN", "TRITON_ATTN"
ROTATED = ("TURBOQUANT", "ULTRAQUANT")
"""Each reads a cache of its own, so no other backend can take its place."""


@dataclass(frozen=True)
class Layer:
    """The arguments that vLLM does not ask about when it chooses a backend."""

    is_encoder: bool
    cache_type: str
    soft_cap: bool
    alibi: bool
    window: bool
    chunks: bool
    reference_window: bool
    clamped_images: bool


def dropped(backend: str, layer: Layer) -> list[str]:
    if backend in ROTATED:
        lacked = {"a soft cap": layer.soft_cap, "ALiBi": layer.alibi, "attention in chunks": layer.chunks}
        return [
            f"{argument} with --kv-cache-dtype {layer.cache_type}" for argument, has in lacked.items() if has
        ]
    if backend not in (ROCM, TRITON):
        return []
    packed = layer.cache_type == "int4_per_token_head"
    arguments = {
        "a soft cap": layer.soft_cap and (backend == ROCM or layer.is_encoder),
        "ALiBi in an encoder": layer.alibi and layer.is_encoder,
        "a sliding window beside ALiBi": layer.alibi and layer.window and backend == ROCM,
        "attention in chunks": layer.chunks and (backend == ROCM or layer.is_encoder or packed),
        "a reference window with --kv-cache-dtype int4_per_token_head": layer.reference_window and packed,
        "a window over images with --kv-cache-dtype int4_per_token_head": layer.clamped_images and packed,
        # Triton's kernels write e4m3 whatever is asked, and ROCM_ATTN's read that as e5m2.
        "--kv-cache-dtype fp8_e5m2 (use fp8)": layer.cache_type == "fp8_e5m2",
    }
    return [argument for argument, is_dropped in arguments.items() if is_dropped]


def backend_for(chosen: str, layer: Layer, can_change: bool) -> str:
    """The chosen backend, or TRITON_ATTN where only that applies every argument."""
    can_change = can_change and chosen not in ROTATED and not choice.is_disabled(TRITON)
    for backend in (chosen, TRITON) if can_change else (chosen,):
        if not (missing := dropped(backend, layer)):
            return backend
    raise NotImplementedError(f"The attention backend {backend} cannot apply {' or '.join(missing)}.")
