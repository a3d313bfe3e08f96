"""The formats that weights are stored in, and which one a checkpoint has."""

import re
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

ROCM_METHODS = {
    *("awq", "auto_awq", "awq_marlin", "gptq", "auto_gptq", "inc", "experts_int8"),
    *("fp8", "fbgemm_fp8", "deepseek_v4_fp8", "fp8_per_block", "fp8_per_channel", "fp8_per_tensor"),
    *("mxfp4", "gpt_oss_mxfp4", "mxfp4_hadamard32", "mxfp8", "nvfp4_per_token"),
    *("modelopt", "modelopt_fp4", "modelopt_int8", "modelopt_mixed", "modelopt_mxfp8"),
    *("compressed-tensors", "inkling2", "lut_b_moe", "online", "quark", "torchao"),
}
"""RocmPlatform.supported_quantization."""
GGUF_TYPES = {0, 1, 2, 3, 6, 7, 8, *range(10, 15), *range(16, 24), 29, 30}
"""The types of tensor that vllm-gguf-plugin has kernels for, by their numbers in a file."""
RENAMED = {"auto-round": "inc", "gptq_marlin": "gptq", "compressed_tensors": "compressed-tensors"}


@dataclass(frozen=True)
class Quantization:
    method: str = ""
    bits: int | None = None
    is_fp8: bool = False
    format: str | None = PLAIN
    """Its key in FORMATS, or None for one that the table does not have."""

    @property
    def name(self) -> str:
        if self.format:
            return FORMATS[self.format]
        return f"FP8 ({self.method})" if self.is_fp8 and self.method != "fp8" else self.method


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


def format_of(method: str, bits: int | None, stated: Config) -> str | None:
    if method == "compressed-tensors":
        groups = section(stated, "config_groups")
        found = {of_group(section(groups, name)) for name in groups}
        return found.pop() if len(found) == 1 else None
    if method in ("awq", "auto_awq", "awq_marlin"):
        return "awq" if bits in (4, None) else None
    if method in ("gptq", "auto_gptq"):
        return f"gptq{bits}"
    if method == "fp8":
        return "fp8-block" if stated.get("weight_block_size") else None
    return {"": PLAIN, "gpt_oss_mxfp4": "mxfp4"}.get(method, method)


def quantization(config: Config, typed: str | None = None) -> Quantization:
    """`typed` is the value of --quantization."""
    stated = stated_in(config)
    algorithm = stated.get("quant_algo") or section(stated, "quantization").get("quant_algo")
    method = str(stated.get("quant_method") or ("modelopt" if algorithm else typed) or "").lower()
    method = RENAMED.get(method, method)
    groups = section(stated, "config_groups")
    weights = [section(section(groups, name), "weights") for name in groups]
    quark = section(section(stated, "global_quant_config"), "weight")
    names = f"{method} {algorithm} {quark.get('dtype')}".lower()
    is_fp8 = "fp8" in names or any(
        each.get("type") == "float" and each.get("num_bits") == 8 for each in weights
    )
    widths = [count(stated, "bits", "w_bit"), *(count(each, "num_bits") for each in weights)]
    widths += map(int, re.findall(r"(?:fp|int)([48])", names))
    bits = min(filter(None, widths), default=None)
    key = format_of(method, bits, stated)
    return Quantization(method, bits, is_fp8, key if key in FORMATS else None)
