"""Gives a model runner's heads their copies in 4 bits, and says for which batches the model may use its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers import linear, vocab_parallel_embedding
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.spec_decode.autoregressive.speculator import AutoRegressiveSpeculator
from vllm.v1.worker.gpu.spec_decode.dflash.speculator import DFlashSpeculator
from vllm.v1.worker.gpu.spec_decode.dflash2.speculator import DFlash2Speculator
from vllm.v1.worker.gpu.spec_decode.multi_module_mtp.speculator import MultiModuleMTPSpeculator
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.head import launch
from vllm_gfx_kernels.quantized.adapter.held import DTYPES, packed
from vllm_gfx_kernels.quantized.layout import Matrix
from vllm_gfx_kernels.sampling.adapter import GfxSampler

PLAIN = (linear.UnquantizedLinearMethod, vocab_parallel_embedding.UnquantizedEmbeddingMethod)
MOST_TOP_K = 64
MOST_TOKENS = 64  # From about here the product is bound by arithmetic, and not by the weights' size.
MOST_TOKENS_IF_PACKED = 16  # Each token's best rows are then expanded, which moves several MB.
Product = Callable[[Any, Any, Tensor, Tensor | None], Tensor | None]
"""What a LogitsProcessor tries first, with itself, the head, the hidden states and the bias."""


def weight_of(head: Any) -> launch.Weight | None:
    if not isinstance(head, vocab_parallel_embedding.VocabParallelEmbedding):
        return None
    return head.weight.data if type(head.quant_method) in PLAIN else packed(head)


def address(weight: launch.Weight) -> int:
    return (weight.weights if isinstance(weight, Matrix) else weight).data_ptr()


def weights_of(model: torch.nn.Module) -> Iterator[launch.Weight]:
    """Those of its heads that can have a copy. A tied head may be the embedding under a second name."""
    for name, layer in model.named_modules(remove_duplicate=False):
        is_head = isinstance(layer, vocab_parallel_embedding.ParallelLMHead) or name.endswith("lm_head")
        if is_head and (weight := weight_of(layer)) is not None and launch.takes(weight):
            yield weight


def processors_of(model: torch.nn.Module) -> set[Any]:
    layers: list[Any] = list(model.modules())
    return {each for each in layers if each.__class__ is LogitsProcessor and each.scale > 0}


def takes_the_best(speculator: Any) -> bool:
    """The other drafts add to the head's logits, or learn from all of them."""
    is_stepwise = isinstance(speculator, AutoRegressiveSpeculator | MultiModuleMTPSpeculator)
    is_dflash = type(speculator) in (DFlashSpeculator, DFlash2Speculator)
    return (is_stepwise or is_dflash) and speculator.acceptance_estimator is None


def constant(_processor: Any, head: Any, x: Tensor, _bias: Tensor | None) -> Tensor:
    return x.new_ones(len(x), head.num_embeddings_per_partition)


class Heads:
    def __init__(self, runner: Any) -> None:
        self.runner = runner
        self.copies: dict[int, tuple[launch.Weight, Matrix]] = {}
        self.processors: set[Any] = set()
        """The model's, with --fast. A draft's always take the two passes."""
        self.keeps_order: bool | None = None
        if not is_on(choice.HEAD) or runner.is_pooling_model:
            return
        own = processors_of(runner.model)
        if choice.is_set(choice.FAST) and runner.lora_config is None and runner.masked_token_ids is None:
            self.processors = own if self.copy(runner.model) else set()
        if takes_the_best(runner.speculator) and self.copy(draft := runner.speculator.model):
            for processor in processors_of(draft) - own:
                processor.first_choice = self.two_passes

    def copy(self, model: torch.nn.Module) -> bool:
        weights = list(weights_of(model))
        for weight in weights:
            if address(weight) not in self.copies:
                self.copies[address(weight)] = weight, launch.in_four_bits(weight)
        return bool(weights)

    def refresh(self) -> None:
        """In place, since graphs read them."""
        for weight, copy in self.copies.values():
            for old, new in zip(copy.tensors, launch.in_four_bits(weight).tensors, strict=True):
                if old is not None and new is not None:
                    old.copy_(new)

    def two_passes(self, processor: Any, head: Any, x: Tensor, bias: Tensor | None) -> Tensor | None:
        weight = None if torch.compiler.is_compiling() else weight_of(head)
        if weight is None or address(weight) not in self.copies:
            return None
        _, copy = self.copies[address(weight)]
        shard = head.shard_indices
        size = min(shard.org_vocab_end_index, processor.org_vocab_size) - shard.org_vocab_start_index
        if (
            x.dim() != 2
            or not 0 < len(x) <= (MOST_TOKENS_IF_PACKED if isinstance(weight, Matrix) else MOST_TOKENS)
            or x.dtype not in (DTYPES if isinstance(weight, Matrix) else [weight.dtype])
            or processor.head_dtype not in (None, x.dtype)
            or size < launch.LEAST_ROWS
        ):
            return None
        return launch.logits(x, weight, copy, bias, size)

    @contextmanager
    def using(self, product: Product) -> Iterator[None]:
        for processor in self.processors:
            processor.first_choice = product
        try:
            yield
        finally:
            for processor in self.processors:
                processor.first_choice = None

    def needs_only_the_best(self, requests: Any) -> bool:
        sampler, verifier = self.runner.sampler, self.runner.rejection_sampler
        if type(sampler) not in (Sampler, GfxSampler) or sampler.trace_replay_state is not None:
            return False
        if verifier is not None and (type(verifier) is not RejectionSampler or verifier.fly_window_size):
            return False
        states = sampler.sampling_states
        is_cut = (states.temperature.np[requests] == 0) | (states.top_k.np[requests] <= MOST_TOP_K)
        has_scores = sampler.get_logprobs_dims(requests) is not None
        return bool(is_cut.all() and not (has_scores or sampler.edits_logits[requests].any()))

    def logits(self, hidden: Tensor, requests: Any, is_masked: bool) -> Any:
        """The model's logits for the tokens that it samples."""
        compute = self.runner.model_state.compute_sample_logits
        if not self.processors or not len(hidden):
            return compute(hidden)
        if self.keeps_order is None:
            # A model may mask or shift its logits after the head, which shows when they are all equal.
            with self.using(constant):
                found = compute(hidden[:1])
            self.keeps_order = not (found != found[0, 0]).any()
            with self.using(self.two_passes):  # The warm-up's requests need the whole head, so compile here.
                compute(hidden[:1])
        if is_masked or not (self.keeps_order and self.needs_only_the_best(requests)):
            return compute(hidden)
        with self.using(self.two_passes):
            return compute(hidden)
