"""The biases and LoRA adapters of 4-bit and 8-bit experts, which their matrix products leave out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class BiasesAndAdapters:
    """One step of a TritonWNA16Experts. Each product is [tokens, choices, outputs], and is added to in place.

    Nothing here reads a tensor's values, so a graph can hold it.
    """

    experts: Any
    w1: Tensor
    w2: Tensor
    topk_weights: Tensor
    topk_ids: Tensor
    expert_map: Tensor | None
    apply_router_weight_on_input: bool
    with_biases: bool = True
    """False where the products have added them."""
    lora_blocks: tuple[Tensor | None, ...] = ()

    def add_up(self, product: Tensor, x: Tensor) -> None:
        if self.with_biases and self.experts.w1_bias is not None:
            product.add_(self.chosen(self.experts.w1_bias))
        if (context := self.experts._lora_context) is not None:
            self.lora_blocks = self.experts.apply_w13_lora(
                context,
                y=product,
                x=x,
                topk_ids=self.topk_ids,
                topk_weights=self.topk_weights,
                expert_map=self.expert_map,
                **self.sizes(),
            )

    def add_down(self, product: Tensor, activated: Tensor) -> None:
        """The product already has the router's weights in it."""
        weights = self.topk_weights
        if self.apply_router_weight_on_input:
            weights = weights.new_ones(weights.shape)
        if self.with_biases and self.experts.w2_bias is not None:
            product.addcmul_(self.chosen(self.experts.w2_bias), weights[..., None])
        if (context := self.experts._lora_context) is not None:
            slots, experts, used, adapters = self.lora_blocks
            self.experts.apply_w2_lora(
                context,
                y=product,
                x=activated,
                topk_weights=weights,
                sorted_token_ids_lora=slots,
                expert_ids_lora=experts,
                num_tokens_post_padded_lora=used,
                token_lora_mapping=adapters,
                **self.sizes(),
            )

    def chosen(self, biases: Tensor) -> Tensor:
        """The bias of each choice. It is zero for an expert that another GPU holds, whose index is -1."""
        if self.expert_map is None:
            return biases[self.topk_ids]
        local = self.expert_map[self.topk_ids]
        return biases[local] * (local >= 0)[..., None]

    def sizes(self) -> dict[str, object]:
        tokens, choices = self.topk_ids.shape
        return {"w1": self.w1, "w2": self.w2, "num_tokens": tokens, "top_k_num": choices}
