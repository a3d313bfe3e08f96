"""Runs batches of exact shapes through a vLLM model with no weights, where the scheduler would choose its own.

vLLM itself chooses the dtype, the attention backend, the block size and the cache layout.
"""

import importlib
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from vllm_gfx.trial.fake_gpu import ranks
from vllm_gfx.trial.fake_gpu.driver import HOST
from vllm_gfx.trial.fake_gpu.gpu import FakeGpu

KV_CACHE_BYTES = 16 * 2**30  # Over 2 GiB, as on a card, so that Triton addresses it in the same way.


@dataclass(frozen=True)
class Request:
    """A request's share of one step: `new` tokens after `cached` ones."""

    cached: int
    new: int


def vllm(module: str) -> Any:
    return importlib.import_module(f"vllm.{module}")


class Model:
    """A model and its KV cache, set up in the order that the engine does it."""

    def __init__(self, config: Any) -> None:
        self.config = config
        loader, attention = vllm("model_executor.model_loader.utils"), vllm("v1.worker.gpu.attn_utils")
        with vllm("utils.torch_utils").set_default_torch_dtype(config.model_config.dtype):
            self.module = loader.initialize_model(config)
            loader.process_weights_after_loading(self.module, config.model_config, HOST)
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
        self.groups, _, self.block_sizes = attention.init_attn_backend(self.cache, config, HOST)
        layers = config.compilation_config.static_forward_context
        groups = [group for each in self.groups for group in each]
        attention.init_kv_cache(layers, self.cache, HOST, self.block_sizes, config, attn_groups=groups)

    def step(self, batch: Sequence[Request]) -> None:
        """One forward pass. As in the engine, decodes come first in the batch."""
        attention = vllm("v1.worker.gpu.attn_utils")
        starts = torch.tensor([0, *accumulate(request.new for request in batch)], dtype=torch.int32)
        lengths = torch.tensor([request.cached + request.new for request in batch], dtype=torch.int32)
        tokens = int(starts[-1])
        positions = torch.empty(tokens, dtype=torch.int64, device=HOST)
        slots = torch.empty(len(self.groups), tokens, dtype=torch.int64, device=HOST)
        widths = [-(-self.config.model_config.max_model_len // size) for size in self.block_sizes]
        metadata = attention.build_attn_metadata(
            self.groups,
            num_reqs=len(batch),
            num_tokens=tokens,
            query_start_loc_gpu=starts.to(HOST),
            query_start_loc_cpu=starts,
            max_query_len=max(request.new for request in batch),
            seq_lens=lengths.to(HOST),
            seq_lens_cpu_upper_bound=lengths,
            max_seq_len=int(lengths.max()),
            block_tables=[torch.empty(len(batch), n, dtype=torch.int32, device=HOST) for n in widths],
            slot_mappings=slots,
            kv_cache_config=self.cache,
            is_prefilling=starts.diff() > 1,
        )
        by_layer = attention.build_slot_mappings_by_layer(slots, self.cache)
        with vllm("forward_context").set_forward_context(
            metadata, self.config, num_tokens=tokens, slot_mapping=by_layer
        ):
            token_ids = torch.empty(tokens, dtype=torch.int32, device=HOST)
            self.module(
                token_ids, positions.repeat(3, 1) if self.config.model_config.uses_mrope else positions
            )


@contextmanager
def load(gpu: FakeGpu, hf_config: Mapping[str, Any], **options: Any) -> Iterator[Model]:
    """The model with this config.json, as `vllm serve --enforce-eager` with these options would set it up."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(hf_config))
        arguments = vllm("engine.arg_utils").EngineArgs(
            model=folder, skip_tokenizer_init=True, enforce_eager=True, **options
        )
        config = arguments.create_engine_config()
    ranks.join(config)
    vllm("platforms").current_platform.register_triton_kernel_overrides()
    vllm("v1.worker.workspace").init_workspace_manager(HOST)
    with vllm("config").set_current_vllm_config(config), gpu.running(), torch.inference_mode():
        yield Model(config)
