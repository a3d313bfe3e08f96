"""What vLLM's `unified_attention` tries first."""

from collections.abc import Mapping
from typing import Any

from vllm_gfx_kernels import choice
from vllm_gfx_kernels.adapter import is_on

# The arguments that the kernels lack. Each leaves the call to vLLM, unless it is None.
LACKED = ("alibi_slopes", "output_scale", "qq_bias", "mm_prefix_range", "rswa_prefix_lens")


def attend(call: Mapping[str, Any]) -> bool:
    """Whether our kernels have filled the output. `call` has each argument by its name."""
    if (
        not is_on(choice.ATTENTION)
        or call["causal"] is not True
        or any(call[name] is not None for name in LACKED)
        or call["kv_quant_mode"]
        or call["chunk_lookback"] > -1
        or call["use_td"]
    ):
        return False
    from vllm_gfx_kernels.attention import launch  # Gluon takes a while to import.

    step = launch.Step(
        *(call["q"], call["k"], call["v"], call["out"]),
        starts=call["cu_seqlens_q"],
        lengths=call["seqused_k"],
        tables=call["block_table"],
        scale=call["softmax_scale"],
        window=max(call["window_size"][0] + 1, 0),
        soft_cap=max(float(call["softcap"]), 0.0),
        sinks=call["sinks"],
    )
    if step.is_supported:
        launch.attend(step, int(call["max_seqlen_q"]))  # Chunked attention gives NumPy's.
    return step.is_supported
