"""Runs a real vLLM model with no weights and no GPU, so that its own code picks and launches the kernels.

vLLM itself chooses the dtype, the attention backend, the block size and the cache layout. What it would put
on the GPU is a meta tensor, which has a shape, strides and a size, and no contents. Its HIP operators do
nothing, and ours run their host code alone. Use it in a process that pretends to be on ROCm (see rocm_platform).
"""

import importlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
from torch.overrides import TorchFunctionMode

from dev.fake_gpu import hip_host, rocm_platform
from vllm_gfx_kernels.quantized import launch as quantized

DEVICE = torch.device("meta")
KV_CACHE_BYTES = 16 * 2**30  # Over 2 GiB, as on a card, so that Triton addresses it in the same way.
CUDA = torch.DispatchKeySet(torch.DispatchKey.CUDA)
HIP_NAMESPACES = ("_C", "_C_cache_ops", "_moe_C", "_rocm_C")
# Qwen3.5's module and the warm-up import these, which need torchvision. No picture is processed here.
PICTURE_PROCESSORS = (
    "vllm.model_executor.warmup.minimax_m3_msa_warmup",
    "vllm.transformers_utils.processors.minimax_m3",
    "transformers.models.qwen2_vl.image_processing_qwen2_vl",
    "transformers.models.qwen2_vl.video_processing_qwen2_vl",
    "transformers.models.qwen3_vl.video_processing_qwen3_vl",
)


@dataclass(frozen=True)
class Request:
    """A request's share of one step: `new` tokens after `cached` ones."""

    cached: int
    new: int


def vllm(module: str) -> Any:
    return importlib.import_module(f"vllm.{module}")


class GpuIs(TorchFunctionMode):
    """Whatever is meant for the GPU goes to `device`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.ours: list[hip_host.Launch] = []
        """What the host code of our operators has launched for meta tensors."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        def moved(value: Any) -> Any:
            is_gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
            return self.device if is_gpu else value

        if func is torch.Tensor.pin_memory:
            return args[0]
        packet = getattr(func, "overloadpacket", func)
        namespace, _, operator = getattr(packet, "_qualified_op_name", "").partition("::")
        if operator == "quantized_linear":
            with self:
                return quantized.linear(*args)
        if namespace == "vllm_gfx" and self.device == DEVICE:
            result, launch = hip_host.plan(operator, *args)
            self.ours.append(launch)
            return result
        if namespace in ("vllm", "flash_attn"):
            # These launch their kernels only for a GPU's tensors.
            with self:
                return torch.library.get_kernel(packet.default, "CUDA").call_boxed(
                    CUDA, *args, **(kwargs or {})
                )
        kept = {name: moved(value) for name, value in (kwargs or {}).items() if name != "pin_memory"}
        if isinstance(kept.get("device"), int):
            kept["device"] = self.device
        return func(*map(moved, args), **kept)


def _hip_operator(_namespace: object, name: str) -> Callable[..., object]:
    """The skinny GEMMs return their product. The other operators write into an argument."""
    if name.startswith(("wvSplitK", "LLMM1")):
        return lambda weight, x, *_: x @ weight.T
    return lambda *_, **__: None


def do_without_pictures() -> None:
    sys.modules.update({name: MagicMock() for name in PICTURE_PROCESSORS})


def prepare_process() -> None:
    """Stand in for the HIP operators, the streams and the process groups of a single GPU."""
    do_without_pictures()
    namespace_type = type("Idle", (), {"__getattr__": _hip_operator})
    for module in ("_custom_ops", "_cpu_ops", "model_executor.layers.mamba.ops.hip_gdn_chunk"):
        vllm(module)  # Each registers a fake for any operator that seems to exist.
    for namespace in HIP_NAMESPACES:
        setattr(torch.ops, namespace, namespace_type())
    vars(torch.accelerator).update(device_index=nullcontext, empty_cache=lambda: None)
    vars(torch.cuda).update(is_current_stream_capturing=lambda: False)
    os.environ["VLLM_DISABLE_SHARED_EXPERTS_STREAM"] = "1"
    alone = SimpleNamespace(world_size=1, rank=0, rank_in_group=0, is_first_rank=True, is_last_rank=True)
    alone.device_group = SimpleNamespace(size=lambda: 1, rank=lambda: 0)
    for group in ("_WORLD", "_TP", "_ETP", "_PP", "_DP", "_EP", "_DCP", "_PCP"):
        setattr(vllm("distributed.parallel_state"), group, alone)
    vllm("v1.worker.workspace").init_workspace_manager(DEVICE)
    vllm("platforms").current_platform.register_triton_kernel_overrides()


def _engine_config(hf_config: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    rocm_platform.inspect_models_here()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(hf_config))
        arguments = vllm("engine.arg_utils").EngineArgs(
            model=folder, skip_tokenizer_init=True, enforce_eager=True, **options
        )
        return arguments.create_engine_config()


class Model:
    """A model and its KV cache, set up in the order that the engine does it."""

    def __init__(self, config: Any) -> None:
        self.config = config
        loader, attention = vllm("model_executor.model_loader.utils"), vllm("v1.worker.gpu.attn_utils")
        with vllm("utils.torch_utils").set_default_torch_dtype(config.model_config.dtype), DEVICE:
            self.module = loader.initialize_model(config)
            loader.process_weights_after_loading(self.module, config.model_config, DEVICE)
        vllm("platforms").current_platform.update_block_size_for_backend(config)

        specs = attention.get_kv_cache_layer_configs(config)
        worker = SimpleNamespace(vllm_config=config)
        layouts = vllm("v1.worker.worker_base").WorkerBase.get_supported_kv_cache_layouts(worker)
        backends, planning = vllm("v1.attention.backends.utils"), vllm("v1.core.kv_cache_planning")
        layout = backends.resolve_kv_cache_layout(config, [layouts], list(specs.values()))
        backends.record_kv_cache_layout(config.cache_config, layout.name)
        all_groups = planning.get_global_kv_cache_groups(config, [specs])
        _, [self.cache] = planning.plan_kv_cache(config, [specs], [KV_CACHE_BYTES], all_groups)
        config.cache_config.num_gpu_blocks = self.cache.num_blocks
        self.groups, _, self.block_sizes = attention.init_attn_backend(self.cache, config, DEVICE)
        layers = config.compilation_config.static_forward_context
        groups = [group for each in self.groups for group in each]
        attention.init_kv_cache(layers, self.cache, DEVICE, self.block_sizes, config, attn_groups=groups)

    def step(self, batch: Sequence[Request]) -> None:
        """One forward pass. As in the engine, decodes come first in the batch."""
        attention = vllm("v1.worker.gpu.attn_utils")
        starts = torch.tensor([0, *accumulate(request.new for request in batch)], dtype=torch.int32)
        lengths = torch.tensor([request.cached + request.new for request in batch], dtype=torch.int32)
        tokens = int(starts[-1])
        positions = torch.empty(tokens, dtype=torch.int64, device=DEVICE)
        slots = torch.empty(len(self.groups), tokens, dtype=torch.int64, device=DEVICE)
        widths = [-(-self.config.model_config.max_model_len // size) for size in self.block_sizes]
        metadata = attention.build_attn_metadata(
            self.groups,
            num_reqs=len(batch),
            num_tokens=tokens,
            query_start_loc_gpu=starts.to(DEVICE),
            query_start_loc_cpu=starts,
            max_query_len=max(request.new for request in batch),
            seq_lens=lengths.to(DEVICE),
            seq_lens_cpu_upper_bound=lengths,
            max_seq_len=int(lengths.max()),
            block_tables=[torch.empty(len(batch), n, dtype=torch.int32, device=DEVICE) for n in widths],
            slot_mappings=slots,
            kv_cache_config=self.cache,
            is_prefilling=starts.diff() > 1,
        )
        by_layer = attention.build_slot_mappings_by_layer(slots, self.cache)
        with vllm("forward_context").set_forward_context(
            metadata, self.config, num_tokens=tokens, slot_mapping=by_layer
        ):
            token_ids = torch.empty(tokens, dtype=torch.int32, device=DEVICE)
            self.module(
                token_ids, positions.repeat(3, 1) if self.config.model_config.uses_mrope else positions
            )


@contextmanager
def load(hf_config: Mapping[str, Any], **options: Any) -> Iterator[Model]:
    """The model with this config.json, as `vllm serve --enforce-eager` with these options would set it up."""
    config = _engine_config(hf_config, options)
    with vllm("config").set_current_vllm_config(config), GpuIs(DEVICE), torch.inference_mode():
        yield Model(config)
