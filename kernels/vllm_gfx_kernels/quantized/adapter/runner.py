"""The class that vLLM builds a MoE layer from, so that our decode is tried first."""

from functools import cache

from torch import Tensor
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner

from vllm_gfx_kernels.quantized.adapter import decode


class GfxMoERunner(MoERunner):  # type: ignore[misc]
    """A model that has a runner class of its own keeps it."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        """vLLM applies LoRA only to instances of the registered class, so those other runners must count."""
        return MoERunner in other.__mro__

    def _forward_impl(
        self,
        hidden_states: Tensor,
        router_logits: Tensor,
        shared_experts_input: Tensor | None,
        input_ids: Tensor | None = None,
    ) -> object:
        step = hidden_states, router_logits, shared_experts_input, input_ids
        self.routed_experts._ensure_moe_quant_config_init()
        result = decode.forward(self, *step)
        return super()._forward_impl(*step) if result is None else result


@cache
def register() -> None:
    MoERunner.register_oot(GfxMoERunner)
