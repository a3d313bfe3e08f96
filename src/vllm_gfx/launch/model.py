"""From config.json alone: can the card run this model, and can the weights fit?"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vllm_gfx.launch.findings import Finding, Severity, gib
from vllm_gfx.launch.request import Request
from vllm_gfx_hardware import targets
from vllm_gfx_hardware.kfd import Gpu

Config = Mapping[str, Any]

ROCM_METHODS = {
    *("awq", "auto_awq", "awq_marlin", "gptq", "auto_gptq", "inc"),
    *("fp8", "fbgemm_fp8", "deepseek_v4_fp8", "fp8_per_block", "fp8_per_channel", "fp8_per_tensor"),
    *("mxfp4", "gpt_oss_mxfp4", "mxfp8"),
    *("modelopt", "modelopt_fp4", "modelopt_mixed", "modelopt_mxfp8"),
    *("compressed-tensors", "online", "quark", "torchao"),
}
"""RocmPlatform.supported_quantization."""
RENAMED = {"auto-round": "inc", "gptq_marlin": "gptq", "compressed_tensors": "compressed-tensors"}
OTHER_CHECKPOINT = "# serve a 16-bit, GPTQ or AWQ checkpoint of it; to try anyway, pass --skip-model-check"
DEFAULT_UTILIZATION = 0.92


@dataclass(frozen=True)
class Quantization:
    method: str = ""
    bits: int | None = None
    is_fp8: bool = False


def section(config: Config, *names: str) -> Config:
    return next((config[name] for name in names if isinstance(config.get(name), dict)), {})


def count(config: Config, *names: str) -> int:
    sizes = (config.get(name) for name in names)
    return next((size for size in sizes if isinstance(size, int) and 0 < size < 2**31), 0)


def quantization(config: Config, typed: str | None) -> Quantization:
    names = ("quantization_config", "compression_config")
    stated = section(config, *names) or section(section(config, "text_config"), *names)
    method = str(stated.get("quant_method") or typed or "").lower()
    groups = section(stated, "config_groups")
    weights = [section(section(groups, name), "weights") for name in groups]
    quark = section(section(stated, "global_quant_config"), "weight")
    algorithm = stated.get("quant_algo") or section(stated, "quantization").get("quant_algo")
    formats = f"{method} {algorithm} {quark.get('dtype')}".lower()
    is_fp8 = "fp8" in formats or any(
        each.get("type") == "float" and each.get("num_bits") == 8 for each in weights
    )
    widths = [count(stated, "bits", "w_bit"), *(count(each, "num_bits") for each in weights)]
    widths += map(int, re.findall(r"(?:fp|int)([48])", formats))
    return Quantization(RENAMED.get(method, method), min(filter(None, widths), default=None), is_fp8)


def weight_bytes(config: Config, bits: int | None, dtype: str | None) -> int | None:
    """An estimate for a decoder, dense or with experts. It leaves out vision towers, norms and scales."""
    text = {**config, **section(config, "text_config", "llm_config")}
    hidden, layers = count(text, "hidden_size", "n_embd"), count(text, "num_hidden_layers", "n_layer")
    if not hidden or not layers or (bits is None and quantization(config, None).method):
        return None
    heads = count(text, "num_attention_heads", "n_head") or 1
    head = count(text, "head_dim") or hidden // heads
    attention = 2 * hidden * head * (heads + (count(text, "num_key_value_heads") or heads))
    inner = count(text, "intermediate_size")
    dense = 3 * hidden * inner if inner else 8 * hidden * hidden
    experts = count(text, "num_local_experts", "num_experts", "n_routed_experts")
    sparse = 3 * hidden * (count(text, "moe_intermediate_size") or inner) * experts
    dense_layers = count(text, "first_k_dense_replace") if experts else layers
    blocks = layers * attention + dense_layers * dense + (layers - dense_layers) * sparse
    embeddings = hidden * count(text, "vocab_size") * (1 if text.get("tie_word_embeddings", True) else 2)
    plain = 32 if dtype in ("float", "float32") else 16
    return (blocks * (bits or plain) + embeddings * plain) // 8


def unsupported(found: Quantization, target: targets.Target, is_foreign: bool) -> Iterator[Finding]:
    severity: Severity = "error"
    if found.method and found.method not in ROCM_METHODS:
        problem = f"{found.method!r}, which vLLM does not support on ROCm"
        severity = "warning" if is_foreign else "error"  # Another release, or a plugin, may.
    elif target.name not in targets.table():
        return
    elif found.is_fp8 and target.fp8 == "none":
        problem = f"fp8, and {target.name} has no fp8"
    elif "mxfp4" in found.method and target.bf16 != "yes":
        problem = f"MXFP4, which vLLM has no kernels for on {target.name}"
    else:
        return
    yield Finding(
        "quantization-unsupported", severity, f"The model is quantised with {problem}.", OTHER_CHECKPOINT
    )


def fit(size: int | None, request: Request, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    smallest = min(gpu.memory_bytes or 0 for gpu in gpus)
    if not size or not smallest:
        unknown = "how large the weights are" if smallest else "how much memory the GPU has"
        yield Finding("fit-not-checked", "info", f"It is not known {unknown}, so the fit was not checked.")
        return
    each = smallest * request.real("--gpu-memory-utilization", DEFAULT_UTILIZATION)
    sharers = request.world_size if request.has("--enable-expert-parallel") else request.engine_size
    room = (each + request.real("--cpu-offload-gb", 0) * 2**30) * sharers
    if size > room:
        message = (
            f"The weights need about {gib(size)} and will not fit: vLLM may use {gib(room)} on {sharers} GPU"
        )
        fix = "# raise --tensor-parallel-size, or serve a smaller or 4-bit checkpoint"
        yield Finding("weights-too-large", "warning", message + ("s." if sharers > 1 else "."), fix)


def findings(
    config: Config | None, request: Request, runs_as: str, gpus: Sequence[Gpu], is_foreign: bool
) -> Iterator[Finding]:
    """With no config, only a typed --quantization is judged."""
    merged = {**(config or {}), **request.mapping("--hf-overrides")}
    found = quantization(merged, request.text("--quantization"))
    yield from unsupported(found, targets.chip(runs_as), is_foreign)
    if config is not None:
        yield from fit(weight_bytes(merged, found.bits, request.text("--dtype")), request, gpus)
