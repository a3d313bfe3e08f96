"""What the first start checks: each kind of layer, the models that have it, and the switches to its other kernels.

vllm_gfx_card.probes has a probe for each. A switch is a variable and its value, as NAME=VALUE.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from vllm_gfx.models.config import Model, count
from vllm_gfx_hardware import choice
from vllm_gfx_hardware.targets import Target

Rule = Callable[[Target], bool]
Switches = frozenset[str]


@dataclass(frozen=True)
class Layers:
    """What a model has, as far as its config.json tells."""

    model: Model
    format: str
    """As `formats.quantization` names it."""
    dtype: str = "auto"
    """The value of --dtype."""

    @property
    def may_be_bfloat16(self) -> bool:
        """On a GPU that emulates it."""
        is_safe = self.model.family is not None and self.model.family.float16
        return self.dtype == "bfloat16" or (self.dtype == "auto" and not is_safe)

    @property
    def weights(self) -> str:
        kinds = ("16-bit", "gguf", "mxfp4", "nvfp4", "fp8")
        return next((kind for kind in kinds if kind in self.format.lower()), "integer")

    @property
    def experts(self) -> str:
        return self.weights if self.model.has_experts else ""

    @property
    def head_sizes(self) -> set[int]:
        text = self.model.text
        size = count(text, "head_dim") or count(text, "hidden_size", "n_embd") // max(self.model.heads, 1)
        return set() if self.has("kv_lora_rank") else {size, count(text, "global_head_dim") or size}

    def has(self, *settings: str) -> bool:
        return count(self.model.text, *settings) > 0


@dataclass(frozen=True)
class Part:
    name: str
    is_in: Callable[[Layers], bool]
    switches: Mapping[str, Rule] = field(default_factory=dict)
    """In the order in which they are tried, each with the GPUs on which it changes this part's kernel."""
    is_for: Rule = lambda gpu: True


def stock(*kernels: choice.Tuned) -> dict[str, Rule]:
    return {f"{each.switch}=1": each.is_for for each in kernels}


def without(names: str, rule: Rule = lambda gpu: True) -> dict[str, Rule]:
    return {f"{choice.DISABLED}={names}": rule}


def ours(name: str, kernel: choice.Tuned, is_in: Callable[[Layers], bool]) -> Part:
    return Part(name, is_in, stock(kernel), kernel.is_for)


def is_qwen_3_5(layers: Layers) -> bool:
    return str(layers.model.text.get("model_type")).startswith("qwen3_5")


def is_rdna_3(gpu: Target) -> bool:
    return gpu.matrix == "wmma" and gpu.fp8 == "none"


SKINNY: dict[str, Rule] = {"VLLM_ROCM_USE_SKINNY_GEMM=0": lambda gpu: gpu.skinny_gemm}
RDNA_LINEAR = "RDNA3W4A16LinearKernel,RDNAHybridW4A16LinearKernel,RDNAW8A16LinearKernel"
ATTENTION = {
    **stock(choice.ATTENTION),
    **without("ROCM_ATTN", lambda gpu: gpu.family == "cdna"),
    **stock(choice.TILES),
    **without("TRITON_ATTN"),
}
PARTS = (
    Part(
        "matrix products, norms and activations",
        lambda _: True,
        {"TORCH_BLAS_PREFER_HIPBLASLT=0": lambda gpu: gpu.hipblaslt},
    ),
    Part("16-bit linear layers", lambda _: True, stock(choice.GEMM) | SKINNY),
    Part(
        "emulated bfloat16",
        lambda layers: layers.may_be_bfloat16,
        stock(choice.GEMM),
        lambda gpu: gpu.bf16 == "no",
    ),
    Part(
        "integer linear layers",
        lambda layers: layers.weights == "integer",
        stock(choice.INTEGERS) | without(RDNA_LINEAR, lambda gpu: gpu.matrix == "wmma"),
    ),
    Part("FP8 linear layers", lambda layers: layers.weights == "fp8", stock(choice.FP8) | SKINNY),
    ours("MXFP4 and NVFP4 layers", choice.MXFP4, lambda layers: layers.weights in ("mxfp4", "nvfp4")),
    ours("GGUF layers", choice.GGUF, lambda layers: layers.weights == "gguf"),
    Part(
        "16-bit experts", lambda layers: layers.experts == "16-bit", stock(choice.PLAIN_EXPERTS, choice.TILES)
    ),
    Part(
        "integer experts",
        lambda layers: layers.experts == "integer",
        stock(choice.INTEGERS) | without("RDNA3,RDNA_HYBRID", is_rdna_3),
    ),
    Part("FP8 experts", lambda layers: layers.experts == "fp8", stock(choice.FP8), choice.FP8.is_for),
    Part("MXFP4 experts", lambda layers: layers.experts == "mxfp4", stock(choice.MXFP4), choice.MXFP4.is_for),
    Part("attention", lambda layers: any(size <= 128 for size in layers.head_sizes), ATTENTION),
    Part(
        "attention with large heads", lambda layers: any(size > 128 for size in layers.head_sizes), ATTENTION
    ),
    Part("latent attention", lambda layers: layers.has("kv_lora_rank"), stock(choice.ATTENTION)),
    Part(
        "attention in vision towers",
        lambda layers: "vision_config" in layers.model.config,
        without("FLASH_ATTN"),
    ),
    Part(
        "delta nets",
        lambda layers: layers.has("linear_num_key_heads"),
        without("rdna35_gdn_chunked", lambda gpu: is_rdna_3(gpu) and gpu.integrated) | stock(choice.TILES),
    ),
    Part(
        "Mamba 2 layers",
        lambda layers: layers.has("mamba_num_heads", "mamba_n_heads"),
        stock(choice.TILES),
        lambda gpu: gpu.family != "cdna",
    ),
    ours("a delta net's decode", choice.DELTA_NET, is_qwen_3_5),
    ours("Qwen3.5's norms, router and rotation", choice.DECODER, is_qwen_3_5),
    ours("top-k and top-p", choice.SAMPLING, lambda _: True),
    ours("lm_head in two passes", choice.HEAD, lambda _: True),
)
SWITCHES = {switch for part in PARTS for switch in part.switches}


def variables(switches: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """What to set. A kernel that is disabled already stays so."""
    found: dict[str, str] = {}
    for name, _, value in (each.partition("=") for each in sorted(switches)):
        earlier = found.get(name, environ.get(name, "")) if name == choice.DISABLED else ""
        found[name] = ",".join(dict.fromkeys(filter(None, f"{earlier},{value}".split(","))))
    return found
