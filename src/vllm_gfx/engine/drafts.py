"""A draft model runs in its target's type, so the target is float16 only if the draft can be."""

from typing import Any

from vllm_gfx import models


def may_overflow_float16(speculation: Any, saved_type: object) -> bool:
    """Whether the draft of a SpeculativeConfig has weights of its own that are not known to fit."""
    draft, target = speculation.draft_model_config, speculation.target_model_config
    if draft.model in (target.model, target.model_weights):
        return False
    # EAGLE's and DFlash's heads borrow a family's model type, but are trained apart from it.
    known = speculation.method == "draft_model" and models.is_safe_in_float16(draft.hf_config.model_type)
    return not known and str(saved_type).removeprefix("torch.") != "float16"
