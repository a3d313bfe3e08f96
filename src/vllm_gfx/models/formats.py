"""The formats that weights are stored in, and which one a checkpoint has."""

from dataclasses import dataclass

from vllm_gfx.models.config import Config, count, section

PLAIN, GGUF = "16-bit", "gguf"
FORMATS = {
    PLAIN: "16-bit",
    "awq": "AWQ",
    "gptq4": "GPTQ 4",
    "gptq8": "GPTQ 8",
    "w4a16": "W4A16",
    "w8a16": "W8A16",
    "fp8-channel": "FP8 by channel",
    "fp8-block": "FP8 by block",
    "mxfp4": "MXFP4",
    GGUF: "GGUF",
}
"""What people call each. W4A16 and W8A16 are those of compressed-tensors."""

BITS = {FORMATS[PLAIN]: 16, **{FORMATS[key]: 8 for key in FORMATS if "8" in key}}
"""Of the formats that a 4-bit checkpoint is smaller than."""


@dataclass(frozen=True)
class Quantization:
    name: str
    format: str | None
    """Its key in FORMATS, or None for one that the table does not have."""


def stated_in(config: Config) -> Config:
    names = ("quantization_config", "compression_config")
    return section(config, *names) or section(section(config, "text_config"), *names)


def of_group(group: Config) -> str | None:
    """The format of one of compressed-tensors' `config_groups`."""
    weights = section(group, "weights")
    kind, bits = weights.get("type"), count(weights, "num_bits")
    if kind == "float" and bits == 8 and weights.get("strategy") in ("channel", "block"):
        return f"fp8-{weights['strategy']}"
    return f"w{bits}a16" if kind == "int" and not group.get("input_activations") else None


def format_of(method: str, stated: Config) -> str | None:
    bits = count(stated, "bits", "w_bit")
    if method == "compressed-tensors":
        groups = section(stated, "config_groups")
        found = {of_group(section(groups, name)) for name in groups}
        return found.pop() if len(found) == 1 else None
    if "awq" in method:
        return "awq" if bits in (4, 0) else None
    if "gptq" in method:
        return f"gptq{bits}"
    if method == "fp8":
        return "fp8-block" if stated.get("weight_block_size") else None
    return method or PLAIN


def quantization(config: Config, typed: str | None = None) -> Quantization:
    """What to call a checkpoint's format. `typed` is the value of --quantization."""
    stated = stated_in(config)
    algorithm = stated.get("quant_algo") or section(stated, "quantization").get("quant_algo")
    method = str(stated.get("quant_method") or ("modelopt" if algorithm else typed) or "").lower()
    if (key := format_of(method, stated)) in FORMATS:
        return Quantization(FORMATS[str(key)], key)
    detail = algorithm or stated.get("format")
    return Quantization(f"{method} ({detail})" if detail else method, None)
