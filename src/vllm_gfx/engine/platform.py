"""vLLM's ROCm platform, with its choices made by the table of targets and with our kernels loaded.

vLLM imports this module while it decides on its platform. Most of vLLM cannot be imported until it has, so the
methods import what they need.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from vllm.platforms import rocm
from vllm.v1.attention.backends.registry import AttentionBackendEnum as Backend
from vllm.v1.attention.backends.registry import register_backend

from vllm_gfx_hardware import choice, targets
from vllm_gfx_kernels import bfloat16, extension

GPU = targets.facts(rocm._GCN_ARCH)
BACKENDS, OUR_BACKENDS = "vllm_gfx.engine.backends", "vllm_gfx_kernels.attention.adapter"
BLACKWELL = 100
"""A family of NVIDIA's compute capabilities. RDNA 2 reads 10.3, and callers that ask for it never mean RDNA 2."""
Ranked = list[tuple[Backend, int]]
"""Attention backends, each with its priority. The lowest number wins."""


def triton_attn_first(valid: Ranked, selector: Any) -> Ranked:
    """Gives TRITON_ATTN the better of its own place and ROCM_ATTN's. Every other backend keeps its place."""
    order = rocm._get_backend_priorities(selector.use_mla, selector.use_sparse, selector.use_kv_connector)
    pair = Backend.TRITON_ATTN, Backend.ROCM_ATTN
    places = dict(zip(pair, sorted(map(order.index, pair)), strict=True))
    return [(backend, places.get(backend, place)) for backend, place in valid]


@contextmanager
def asking_amdsmi() -> Iterator[None]:
    """amdsmi may be missing, or lack this GPU. The code after the block then gives the answer."""
    try:
        yield
    except Exception as error:  # Without amdsmi, even the name of its exception is missing.
        rocm.logger.debug("amdsmi failed: %r", error)


class GfxPlatform(rocm.RocmPlatform):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        extension.gpu = GPU
        register_backend(Backend.FLASH_ATTN, f"{BACKENDS}.FlashBackend")
        register_backend(Backend.FLASH_ATTN_DIFFKV, f"{BACKENDS}.MissingFlashDiffKVBackend")
        if choice.ATTENTION.is_for(GPU):
            register_backend(Backend.TRITON_ATTN, f"{OUR_BACKENDS}.TritonBackend")
            register_backend(Backend.TRITON_MLA, f"{OUR_BACKENDS}.LatentBackend")
        if not GPU.octave_cache:
            register_backend(Backend.ROCM_OCTAVE, f"{BACKENDS}.MissingOctaveBackend")

    @classmethod
    def import_kernels(cls) -> None:
        super().import_kernels()
        bfloat16.teach_triton(rocm._GCN_ARCH)
        extension.load_for(rocm._GCN_ARCH)

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        """Each worker calls this before it builds the model, so it registers our layers too."""
        from vllm_gfx_kernels.tiles import adapter as tiles

        super().register_triton_kernel_overrides()
        tiles.replace_autotuning()
        if choice.needs_extension(GPU):
            from vllm_gfx_kernels.quantized.adapter import runner

            runner.register()
        if choice.DELTA_NET.is_for(GPU):
            from vllm_gfx_kernels.delta_net import adapter as delta_net

            delta_net.register()

    @classmethod
    def get_moe_backends(cls) -> dict[str, type]:
        from vllm_gfx_kernels.quantized.adapter import experts

        return experts.backends()

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> Any:
        with asking_amdsmi():
            return super().get_device_name(device_id)
        return torch.cuda.get_device_properties(device_id).name

    @classmethod
    def get_device_uuid(cls, device_id: int = 0) -> Any:
        with asking_amdsmi():
            return super().get_device_uuid(device_id)
        return str(torch.cuda.get_device_properties(device_id).uuid)

    @classmethod
    def is_fully_connected(cls, physical_device_ids: list[int]) -> Any:
        with asking_amdsmi():
            return super().is_fully_connected(physical_device_ids)
        return False

    @classmethod
    def get_all_device_numa_nodes(cls) -> Any:
        with asking_amdsmi():
            return super().get_all_device_numa_nodes()
        return None

    @classmethod
    def is_device_capability(cls, capability: tuple[int, int] | int, device_id: int = 0) -> bool:
        found = super().is_device_capability(capability, device_id)
        return found and not super().is_device_capability_family(BLACKWELL, device_id)

    @classmethod
    def is_device_capability_family(cls, capability: int, device_id: int = 0) -> bool:
        return capability // 10 != BLACKWELL // 10 and super().is_device_capability_family(
            capability, device_id
        )

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        from vllm_gfx_kernels.adapter import is_on

        if choice.is_set(choice.ROUNDING) and not is_on(choice.INTEGERS):
            raise ValueError(
                f"{choice.ROUNDING} needs our integer kernels, which this GPU does not use. Unset it."
            )
        if vllm_config.model_config and vllm_config.model_config.quantization == "gguf":
            vllm_config.load_config.load_format = "gguf"
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = "vllm_gfx.engine.worker.GfxWorker"
        super().check_and_update_config(vllm_config)

    @classmethod
    def check_if_supports_dtype(cls, dtype: torch.dtype) -> None:
        super().check_if_supports_dtype(dtype)
        if dtype == torch.bfloat16 and GPU.bf16 == "no":
            rocm.logger.warning_once(
                "%s has no bfloat16 arithmetic and emulates it, which is slow. "
                "--dtype float16 is faster, if the model does not overflow in it.",
                rocm._GCN_ARCH,
            )

    @classmethod
    def get_valid_backends(
        cls, device_capability: Any, attn_selector_config: Any, num_heads: int | None = None
    ) -> tuple[Ranked, dict[Backend, list[str]]]:
        from vllm._aiter_ops import rocm_aiter_ops as aiter

        valid, invalid = super().get_valid_backends(device_capability, attn_selector_config, num_heads)
        # ROCM_ATTN is first for its HIP decode kernel, which needs a matrix unit and on RDNA takes only heads of 128.
        prefers_triton = rocm.on_rdna() or GPU.lacks_matrix_unit
        if prefers_triton and Backend.ROCM_ATTN in {*dict(valid), *invalid}:
            valid = triton_attn_first(valid, attn_selector_config)
        # vLLM offers this wherever AITER imports, and so gives it the models with attention sinks.
        if not (aiter.is_enabled() or aiter.is_rdna_aiter_enabled()):
            valid = [each for each in valid if each[0] != Backend.ROCM_AITER_UNIFIED_ATTN]
        disabled = {
            each: [f"it is in {choice.DISABLED}"] for each, _ in valid if choice.is_disabled(each.name)
        }
        return [each for each in valid if each[0] not in disabled], invalid | disabled

    @classmethod
    def get_vit_attn_backend(
        cls, head_size: int, dtype: torch.dtype, backend: Backend | None = None
    ) -> Backend:
        """vLLM goes by the architecture. Without flash-attention, memory grows with the square of an image's size."""
        from vllm.v1.attention.backends import fa_utils

        chosen = super().get_vit_attn_backend(head_size, dtype, backend)
        if backend is not None or chosen not in (Backend.FLASH_ATTN, Backend.TORCH_SDPA):
            return chosen
        has_flash = fa_utils.is_flash_attn_varlen_func_available() and dtype in (
            torch.float16,
            torch.bfloat16,
        )
        return (
            Backend.FLASH_ATTN if has_flash and not choice.is_disabled("FLASH_ATTN") else Backend.TORCH_SDPA
        )
