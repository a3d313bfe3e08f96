"""Linear layers and embeddings. vLLM builds them with no weights, and each gets its method once it is filled."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from vllm.model_executor.layers.linear import LinearMethodBase, UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.model_executor.utils import set_weight_attrs

from vllm_gfx_kernels.gguf import stored
from vllm_gfx_kernels.gguf.adapter.held import Plain, Repacked, fixed, hold
from vllm_gfx_kernels.gguf.stored import Stored
from vllm_gfx_kernels.quantized.layout import Matrix


class GgufLinearMethod(LinearMethodBase):  # type: ignore[misc]
    """A layer has a part for each run of rows of one type."""

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        *_: object,
        **named: Any,
    ) -> None:
        """The weight is a number for each row. So vLLM's own loaders work out which rows a GPU takes."""
        count = 0 if hasattr(layer, "num_embeddings") else sum(output_partition_sizes)
        layer.weight = fixed(torch.zeros(count, dtype=torch.int64))
        set_weight_attrs(layer.weight, {"output_dim": 0, "weight_loader": named["weight_loader"]})

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if layer.input_order is not None:
            x = (pad(x, (0, 1)) if layer.input_order.size(0) > x.size(-1) else x).index_select(
                -1, layer.input_order
            )
        out: Tensor
        if len(layer.parts) == 1:
            out = layer.parts[0](x, bias)
        else:
            out = torch.cat([part(x, None) for part in layer.parts], -1)
            out = out if bias is None else out + bias
        return out

    def embedding(self, layer: Any, rows: Tensor) -> Tensor:
        out: Tensor = layer.parts[0].look_up(rows, layer.weight.dtype)
        return out


class GfxGgufLinearMethod(GgufLinearMethod):
    """The layer's largest part is on our kernel."""

    def matrix(self, layer: Any) -> Matrix | None:
        """For the launches that take a shared expert along."""
        return layer.parts[0].matrix if len(layer.parts) == 1 and layer.input_order is None else None


def give(layer: Any, parts: Sequence[Any], order: Tensor | None = None) -> None:
    """16 bits alone make an ordinary layer."""
    if all(isinstance(each, Plain) for each in parts):
        layer.weight = (
            parts[0].weight if len(parts) == 1 else fixed(torch.cat([each.weight for each in parts]))
        )
        is_table = hasattr(layer, "num_embeddings")
        layer.quant_method = UnquantizedEmbeddingMethod() if is_table else UnquantizedLinearMethod()
        return
    layer.weight = fixed(layer.weight.new_empty(0, dtype=layer.params_dtype))
    largest = max(parts, key=lambda part: sum(each.nbytes for each in part.parameters()))
    layer.quant_method = GfxGgufLinearMethod() if isinstance(largest, Repacked) else GgufLinearMethod()
    layer.parts, layer.use_fused_embedding = torch.nn.ModuleList(parts), False
    layer.register_buffer(
        "input_order", None if order is None else order.to(layer.weight.device), persistent=False
    )


def fill_linear(layer: Any, rows: Sequence[Stored], columns: Tensor) -> None:
    """`rows` are this GPU's, and `columns` has the file's column for each input of the whole layer."""
    order, share = None, getattr(layer, "input_size_per_partition", layer.input_size)
    own = columns if share == len(columns) else columns.split(share)[layer.tp_rank]
    if not torch.equal(own, torch.arange(len(columns))):
        [only] = rows
        blocks, order = stored.whole_blocks(own, only.block)
        rows = [only[:, blocks]]
    runs = groupby(rows, lambda each: each.kind)
    give(layer, [hold(list(run), layer.weight.device, layer.params_dtype) for _, run in runs], order)


def table(layer: Any, source: Stored) -> Any:
    """This GPU's rows of an embedding or a head, and then the zeros that vLLM pads them with."""
    shard = layer.shard_indices
    own = source[shard.org_vocab_start_index : shard.org_vocab_end_index]
    missing = layer.num_embeddings_per_partition - own.shape[0]
    zeros = [Stored(own.kind, own.data.new_zeros(missing, *own.data.shape[1:]))] if missing else []
    return hold([own, *zeros], layer.weight.device, layer.params_dtype)
