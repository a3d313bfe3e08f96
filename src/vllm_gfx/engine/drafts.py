"""A draft that may overflow in float16 runs in bfloat16, beside a target that stays in float16."""

from typing import Any

import torch
from torch import Tensor
from vllm.logger import init_logger

from vllm_gfx import models

logger = init_logger("vllm.config.speculative")
REFINERS = {"Qwen3DSparkModel", "Qwen3OmniDSparkModel", "Qwen3XPressModel", "DFlashQwen3XPressModel"}
"""Qwen's DSpark and XPress drafts. They refine lm_head's logits with weights of their own type."""


def may_overflow_float16(speculation: Any, saved_type: object) -> bool:
    """Whether the draft of a SpeculativeConfig has weights of its own that are not known to fit."""
    draft, target = speculation.draft_model_config, speculation.target_model_config
    if draft.model in (target.model, target.model_weights):
        return False
    # EAGLE's and DFlash's heads borrow a family's model type, but are trained apart from it.
    known = speculation.method == "draft_model" and models.is_safe_in_float16(draft.hf_config.model_type)
    return not known and str(saved_type).removeprefix("torch.") != "float16"


def is_refiner(draft: Any) -> bool:
    return not REFINERS.isdisjoint(draft.architectures)


def can_have_its_own_type(speculation: Any) -> bool:
    from vllm.v1.worker.gpu.spec_decode.dflash.config import DFlashSpeculatorConfig

    if speculation.method in ("eagle", "eagle3"):
        return not speculation.use_local_argmax_reduction  # That reaches lm_head past our hook.
    # Of DFlash's other descendants, vLLM has already given bfloat16 to those that can have it.
    return (
        speculation.method == "draft_model"
        or type(speculation.speculator_config) is DFlashSpeculatorConfig
        or is_refiner(speculation.draft_model_config)
    )


def choose_type(speculation: Any) -> None:
    from vllm.config.model import ModelArchConfigConvertorBase

    draft = speculation and speculation.draft_model_config
    if not draft or draft.dtype != torch.float16:
        return
    saved = ModelArchConfigConvertorBase.get_torch_dtype(
        draft.hf_config, draft.model, draft.revision, draft.config_format
    )
    if not may_overflow_float16(speculation, saved):
        return
    draft.dtype = torch.bfloat16
    logger.info("The draft runs in bfloat16, since it may overflow in float16.")
    if not can_have_its_own_type(speculation):
        speculation.target_model_config.dtype = torch.bfloat16
        logger.warning(
            "This kind of draft shares its model's type, so the model runs in bfloat16, which is slower."
        )


class Converted(torch.nn.Module):
    def __init__(self, shared: torch.nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.shared, self.dtype = shared, dtype

    def forward(self, tokens: Tensor) -> Any:
        return self.shared(tokens).to(self.dtype)


def convert_what_is_shared(head: Any, target: torch.nn.Module, speculation: Any) -> None:
    """A draft may use the target's embeddings and lm_head, which keep the target's type."""
    own, theirs = speculation.draft_model_config, speculation.target_model_config
    if own.dtype == theirs.dtype:
        return
    shared = set(target.modules())
    if head.model.embed_tokens in shared:
        head.model.embed_tokens = Converted(head.model.embed_tokens, own.dtype)
    if head.lm_head not in shared and not speculation.draft_lm_head_quantization:
        return

    def convert(_: object, given: tuple[Any, ...]) -> tuple[Any, ...]:
        layer, hidden, *rest = given  # DSpark's own bias comes this way too.
        return layer, hidden.to(theirs.dtype if layer is head.lm_head else own.dtype), *rest

    head.logits_processor.head_dtype = None
    head.logits_processor.register_forward_pre_hook(convert)
    if is_refiner(own):
        head.logits_processor.register_forward_hook(lambda _, __, logits: logits.to(own.dtype))
