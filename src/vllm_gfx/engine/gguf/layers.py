"""Gives each layer of a model its tensors.

Small tensors go through the model's own `load_weights`. For a projection, a number for each of its rows goes that
way, and the rows whose numbers arrive in a layer are then read. Embeddings and experts are filled directly.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

from vllm_gfx.engine import weights
from vllm_gfx.engine.gguf.restore import Original
from vllm_gfx.gguf import names
from vllm_gfx.gguf.contents import Contents
from vllm_gfx_kernels.gguf.adapter import experts, linear
from vllm_gfx_kernels.gguf.stored import PLAIN, Stored

PROJECTION = re.compile(
    r"(?!.*(vision|visual)).*\.((q|k|v|qkv|o|gate|up|gate_up|down|out)_proj|in_proj_(qkvz?|z)|fc"
    r"|per_layer_(input_gate|(model_)?projection))(\.weight)?"
)
"""The linear layers that stay quantised, by vLLM's names and by a checkpoint's. The others are small."""
TABLES = {"embed_tokens": names.EMBEDDING, "embedding": names.EMBEDDING, "lm_head": names.HEAD}
TABLES |= {"embed_tokens_per_layer": "per_layer_token_embd.weight"}
ROW_BITS = 32


def block_of(prefix: str, text: Any) -> int:
    """An MTP head's layers come after the model's."""
    first = text.num_hidden_layers if "mtp" in prefix.split(".") else 0
    return int(first + int(re.findall(r"layers\.(\d+)", prefix)[-1]))


def method_for(layer: Any, prefix: str, contents: Contents, text: Any) -> Any:
    if isinstance(layer, RoutedExperts):
        stacks = (f"blk.{block_of(prefix, text)}.{name}.weight" for name in names.STACKS)
        is_plain = any(contents.tensors[name].type in PLAIN for name in stacks if name in contents.tensors)
        return None if is_plain else experts.GgufExpertsMethod(layer.moe_config)
    if isinstance(layer, LinearBase):
        return linear.GgufLinearMethod() if PROJECTION.fullmatch(prefix) else UnquantizedLinearMethod()
    is_table = isinstance(layer, VocabParallelEmbedding) and prefix.rpartition(".")[2] in TABLES
    return linear.GgufLinearMethod() if is_table else None


class Filling:
    def __init__(
        self, model: Any, model_config: Any, contents: Contents, files: Mapping[str, Tensor]
    ) -> None:
        self.model, self.config, self.text = model, model_config, model_config.hf_text_config
        self.is_head = model_config.hf_config.model_type.endswith("_mtp")
        self.device = next(model.parameters()).device
        self.stored = {
            name: Stored.at(files[path], each.start, each.type, each.shape)
            for path, file in contents.files.items()
            for name, each in file.tensors.items()
        }
        self.names = list(self.stored)
        self.original = Original(contents, self.text, lambda name: self.stored[name].values().clone())

    def get(self, name: str, *shape: int) -> Stored:
        if name not in self.stored:
            raise ValueError(
                f"Following weights were not initialized from checkpoint: {name}. The GGUF file lacks it."
            )
        if self.stored[name].shape != shape:
            raise ValueError(
                f"The GGUF file's {name} is {self.stored[name].shape}, and its settings say {shape}."
            )
        return self.stored[name]

    def stacks(self, layer: Any, end: str) -> experts.Stacks:
        moe, block = layer.moe_config, block_of(layer.layer_name, self.text)
        hidden, width = self.text.hidden_size, moe.intermediate_size

        def get(part: str, rows: int, columns: int) -> Stored:
            shape = (rows, columns) if end == "weight" else (rows,)
            return self.get(f"blk.{block}.ffn_{part}_exps.{end}", moe.num_experts, *shape)

        if f"blk.{block}.ffn_gate_up_exps.{end}" in self.stored:
            both = get("gate_up", 2 * width, hidden)
            return experts.Stacks(both[:, :width], both[:, width:], get("down", hidden, width))
        return experts.Stacks(
            get("gate", width, hidden), get("up", width, hidden), get("down", hidden, width)
        )

    def fill_directly(self) -> Iterator[str]:
        """Yields the names of the parameters. An MTP head gets the model's embedding and output layer later."""
        tables: dict[str, Any] = {}
        for prefix, layer in list(self.model.named_modules()):
            name = TABLES.get(prefix.rpartition(".")[2])
            if isinstance(layer, RoutedExperts):
                biases = self.stacks(layer, "bias") if layer.moe_config.has_bias else None
                experts.fill(layer, self.stacks(layer, "weight"), biases, self.device)
            elif isinstance(layer, VocabParallelEmbedding) and name and not self.is_head:
                name = names.EMBEDDING if name == names.HEAD and name not in self.stored else name
                source = self.get(name, layer.org_vocab_size, layer.embedding_dim)
                tables[name] = tables.get(name) or linear.table(layer, source)
                linear.give(layer, [tables[name]])
            else:
                continue
            yield from (name for name, _ in layer.named_parameters(prefix))

    def checkpoint(self) -> Iterator[tuple[str, Tensor]]:
        for number, (name, stored) in enumerate(self.stored.items()):
            known = self.original.name(name)
            if (
                not known
                or name in TABLES.values()
                or ".experts." in known
                or known.startswith("mtp.") != self.is_head
            ):
                continue
            if PROJECTION.fullmatch(known):
                yield known, self.original.rows(name, torch.arange(stored.shape[0])) + (number << ROW_BITS)
            else:
                values = self.original.values(name)
                yield known, values if known.endswith("A_log") else values.to(self.config.dtype)

    def fill_projection(self, layer: Any) -> None:
        numbers = layer.weight.data.cpu()
        sources, counts = (
            each.tolist() for each in (numbers >> ROW_BITS).unique_consecutive(return_counts=True)
        )
        parts = []
        for source, rows in zip(sources, (numbers % 2**ROW_BITS).split(counts), strict=True):
            name, first = self.names[source], int(rows[0])
            is_range = torch.equal(rows, torch.arange(first, first + len(rows)))
            stored = self.get(name, self.stored[name].shape[0], layer.input_size)
            parts.append(stored[first : first + len(rows)] if is_range else stored[rows])
        linear.fill_linear(layer, parts, self.original.columns(name))

    def run(self) -> None:
        if self.is_head and not self.text.mtp_num_hidden_layers:
            raise ValueError("The GGUF file has no MTP head")
        filled = set(self.fill_directly())
        weights.check(self.model, filled | set(self.model.load_weights(self.checkpoint())), self.config)
        for layer in list(self.model.modules()):
            if isinstance(layer, LinearBase) and isinstance(layer.quant_method, linear.GgufLinearMethod):
                self.fill_projection(layer)
