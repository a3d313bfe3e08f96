"""A tiny random model of each GGUF family, as llama.cpp converts, quantises and runs it."""

import importlib
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE

from dev.setup.workspace import PINS, digest, step
from dev.whole_model import convert, llama_cpp
from dev.whole_model.checkpoints import SHAPE, TINY, VOCABULARY
from dev.whole_model.comparison import Errors
from vllm_gfx.gguf import vision

EXACT, FUSED = "exact/model-F32.gguf", "exact/fused.gguf"
FILE, MMPROJ, IMAGE, ANSWERS = "model.gguf", "mmproj.gguf", "image.png", "answers.json"
PROMPTS, NEW_TOKENS = (1, 9, 9, 33, 70, 150), 8


@dataclass(frozen=True)
class Tiny:
    mix: str
    text: Mapping[str, Any]
    whole: Mapping[str, Any] = field(default_factory=dict)
    """The settings around the language model's, where there is a vision tower."""
    image: tuple[int, str, str] | None = None
    """The side of a square that needs no resizing, and what stands for it in llama.cpp's prompt and in vLLM's."""


# Every token takes all experts, so that no rounding can change its choice.
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 300.0}, "rms_norm_eps": 1e-2}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
QWEN35: dict[str, Any] = {**SHAPE, "head_dim": 256, "layer_types": ["linear_attention", "full_attention"]}
QWEN35 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "mtp_num_hidden_layers": 1}
QWEN35["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e3, "partial_rotary_factor": 0.25}
QWEN35["rope_parameters"] |= {"mrope_section": [11, 11, 10], "mrope_interleaved": True}
TOWER = {"hidden_size": 128, "intermediate_size": 256, "initializer_range": 0.06}
QWEN_TOWER = {**TOWER, "depth": 1, "num_heads": 2, "out_hidden_size": 256, "num_position_embeddings": 64}
QWEN_IMAGE = 192, "{}", "<|vision_start|><|image_pad|><|vision_end|>"
GEMMA_TOWER = {**TOWER, "num_hidden_layers": 1, "num_attention_heads": 2}
GEMMA4 = {**TINY["gemma4"], "sliding_window": 32, "final_logit_softcapping": 30.0}
GEMMA4_TOWER = {**GEMMA_TOWER, "num_key_value_heads": 2, "position_embedding_size": 64}
GEMMA4_IMAGE = 768, "{}", "<|image|>"
PER_LAYER = {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": VOCABULARY}
PER_LAYER |= {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "intermediate_size": 256}
SHARING = {"layer_types": GEMMA4["layer_types"] * 2, "use_double_wide_mlp": True, "attention_k_eq_v": False}
MODELS = {
    "llama": Tiny("Q4_K_M", {**TINY["llama"], "rope_parameters": LLAMA3, "max_position_embeddings": 16384}),
    "mistral": Tiny("Q5_1", {**SHAPE, **ROPE, "model_type": "mistral", "sliding_window": None}),
    "qwen2.5": Tiny(
        "Q4_K_M",
        {**TINY["qwen2"], **ROPE, "head_dim": 64, "num_attention_heads": 7, "num_key_value_heads": 1},
    ),
    "qwen3": Tiny("IQ4_XS", {**TINY["dense"], **ROPE}),
    "qwen3-moe": Tiny("Q5_K_M", {**TINY["only-experts"], **EXPERTS, "moe_intermediate_size": 768}),
    "qwen3.5": Tiny(
        "Q4_K_M",
        {**QWEN35, "model_type": "qwen3_5_text"},
        {"model_type": "qwen3_5", "vision_config": QWEN_TOWER},
        QWEN_IMAGE,
    ),
    "qwen3.5-moe": Tiny(
        "Q4_K_M",
        {**QWEN35, **EXPERTS, "model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 256},
    ),
    "gemma3": Tiny(
        "Q4_0",
        {
            **TINY["gemma3"],
            "layer_types": None,
            "num_hidden_layers": 6,
            "query_pre_attn_scalar": 128,
            "sliding_window": 32,
        },
        {
            "model_type": "gemma3",
            "mm_tokens_per_image": 4,
            "vision_config": {**GEMMA_TOWER, "image_size": 112, "patch_size": 14, "vision_use_head": False},
        },
        (112, "\n\n{}\n\n", "<start_of_image>"),
    ),
    "gemma4-moe": Tiny(
        "IQ4_NL",
        {
            **GEMMA4,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 4,
            "moe_intermediate_size": 96,
            "use_bidirectional_attention": "vision",
            "sliding_window": 512,
        },
        {"model_type": "gemma4", "vision_config": {**GEMMA4_TOWER, "standardize": True}},
        GEMMA4_IMAGE,
    ),
    "gemma4-per-layer": Tiny(
        "Q4_1",
        {**GEMMA4, **PER_LAYER, **SHARING},
        {"model_type": "gemma4", "vision_config": {**GEMMA4_TOWER, "use_clipped_linears": True}},
    ),
    "gemma4-unified": Tiny(
        "Q6_K",
        {**GEMMA4, "model_type": "gemma4_unified_text", "sliding_window": 512},
        {
            "model_type": "gemma4_unified",
            "audio_config": {"audio_embed_dim": 64},
            "vision_config": {"mm_embed_dim": 64, "output_proj_dims": 64, "mm_posemb_size": 32},
        },
        GEMMA4_IMAGE,
    ),
    "gpt-oss": Tiny(
        "MXFP4_MOE",
        {
            **TINY["gpt-oss"],
            "num_local_experts": 4,
            "num_hidden_layers": 2,
            "layer_types": None,
            "sliding_window": 32,
        },
    ),
}
"""Between them, their files have all the types of our kernel."""
FUSING = ("qwen2.5", "qwen3.5", "qwen3.5-moe")
"""These are converted once more, with the converter's options that fuse projections."""


def tokenizer(is_gemma4: bool) -> Any:
    """ASCII, every family's marks around an image, and then fillers."""
    marks = [*vision.QWEN_TOKENS.values(), *vision.GEMMA3_TOKENS.values(), *vision.GEMMA4_TOKENS.values()]
    letters = [f"<0x{n:02X}>" if is_gemma4 else chr(n) for n in range(33, 127)]
    letters += ["<0x0A>", "▁", "a", "b"] if is_gemma4 else ["Ġ", "Ċ"]
    lines = ["\n" * n for n in range(1, 5)]
    words = ["<pad>", "<eos>", "<bos>", "<|endoftext|>", *marks, *letters, "ab", *lines]
    words += [f"w{n}" for n in range(VOCABULARY - len(words))]
    made = Tokenizer(BPE({word: n for n, word in enumerate(words)}, [("a", "b")], byte_fallback=is_gemma4))
    if is_gemma4:
        made.normalizer, made.decoder = (
            normalizers.Replace(" ", "▁"),
            decoders.Sequence([decoders.ByteFallback()]),
        )
    else:
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    roles = {f"{role}_token": f"<{role}>" for role in ("pad", "eos", "bos")}
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=made, extra_special_tokens=marks, **roles)
    fast.add_tokens([] if is_gemma4 else lines)
    return fast


def weights(config: Any, folder: Path) -> dict[str, torch.Tensor]:
    """None is left at a value that would hide its loss."""
    torch.manual_seed(0)
    auto: Any = (
        transformers.AutoModelForImageTextToText if config.sub_configs else transformers.AutoModelForCausalLM
    )
    model = auto.from_config(config)
    model.save_pretrained(folder)
    tower = (
        "vision_tower.vision_model." if config.model_type == "gemma3" else "vision_tower."
    )  # As published.
    saved = load_file(folder / "model.safetensors")
    found = {name.replace("vision_tower.", tower): each.clone() for name, each in saved.items()}
    if getattr(config.get_text_config(), "mtp_num_hidden_layers", 0):
        last = {name.partition(".layers.1.")[2]: each for name, each in found.items() if ".layers.1." in name}
        found |= {f"mtp.layers.0.{name}": each.flip(-1) for name, each in last.items()}
        found |= {
            f"mtp.{name}.weight": torch.zeros(256)
            for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
        }
        found["mtp.fc.weight"] = torch.randn(256, 512) * 0.06
    for name, each in found.items():
        if each.ndim == 0:
            each.clamp_(-2, 2)
        elif each.ndim == 1 or name.endswith("_bias"):
            each += torch.rand_like(each) / 2 - 0.25
        elif each.std() == 0:
            each.normal_(std=0.06)
        if name.endswith("q_norm.weight") and config.model_type.startswith("gemma4"):
            each *= (
                len(each) ** -0.5
            )  # It has no other scale, and such sharp attention would magnify every rounding.
    return found


def save(tiny: Tiny, folder: Path) -> None:
    text = {**tiny.text, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    config = transformers.AutoConfig.for_model(**{**tiny.whole, "text_config": text} if tiny.whole else text)
    tokenizer(config.model_type.startswith("gemma4")).save_pretrained(folder)
    save_file(weights(config, folder), folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | {convert.SPLITS: "qwen2"})
    )
    middle = 0.0 if config.model_type.startswith("gemma4") else 0.5
    scaling = {"image_mean": [middle] * 3, "image_std": [1 - middle] * 3, "image_seq_length": 4}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))


def answers(tiny: Tiny, folder: Path) -> list[llama_cpp.Answer]:
    numbers = random.Random(0)
    with llama_cpp.serving(folder / FILE, folder / MMPROJ if tiny.image else None) as server:
        found = [server.answer(numbers.choices(range(32, VOCABULARY), k=n), NEW_TOKENS) for n in PROMPTS]
        if tiny.image:
            side, theirs, _ = tiny.image
            Image.frombytes("RGB", (4, 4), numbers.randbytes(48)).resize((side, side)).save(folder / IMAGE)
            found.append(server.answer(f"ab{theirs}ab", NEW_TOKENS, folder / IMAGE))
    return found


def make(out: Path) -> None:
    jobs: list[list[object]] = []
    for name, tiny in MODELS.items():
        save(tiny, original := out / name / "exact")
        jobs.append([original, "--outtype", "f32", "--outfile", out / name / EXACT])
        if name in FUSING:
            jobs.append(
                [
                    original,
                    "--outtype",
                    "f32",
                    "--fuse-qkv",
                    "--fuse-gate-up-exps",
                    "--outfile",
                    out / name / FUSED,
                ]
            )
        if tiny.whole:
            jobs.append([original, "--outtype", "f32", "--mmproj", "--outfile", original / MMPROJ])
            jobs.append([original, "--outtype", "f16", "--mmproj", "--outfile", out / name / MMPROJ])
    llama_cpp.convert(*jobs)
    for name, tiny in MODELS.items():
        llama_cpp.quantise(out / name / EXACT, out / name / FILE, tiny.mix)
        (out / name / ANSWERS).write_text(json.dumps([asdict(each) for each in answers(tiny, out / name)]))


def made() -> Path:
    """A folder for each model, with its file and llama.cpp's answers. The original and its F32 file are below it."""
    inputs = Path(__file__), Path(llama_cpp.__file__), TINY, PINS["llama-cpp-python"]
    return step("gguf/models", digest(*inputs), make)


def expected(folder: Path) -> list[llama_cpp.Answer]:
    """The last is to an image, if the model takes one."""
    return [llama_cpp.Answer(**each) for each in json.loads((folder / ANSWERS).read_text())]


def errors(llm: Any, folder: Path, wanted: Sequence[llama_cpp.Answer], count: int = NEW_TOKENS) -> Errors:
    """Of vLLM's `LLM`, which must allow the log-probabilities of the whole vocabulary."""
    prompts: list[Any] = []
    for each in wanted:
        if isinstance(each.prompt, str) and (image := MODELS[folder.name].image):
            data = {"image": Image.open(folder / IMAGE)}
            prompts.append({"prompt": f"ab{image[2]}ab", "multi_modal_data": data})
        else:
            prompts.append({"prompt_token_ids": each.prompt})
    options = {"temperature": 0, "max_tokens": count, "logprobs": VOCABULARY, "detokenize": False}
    sampling = importlib.import_module("vllm").SamplingParams(**options)
    return llama_cpp.compare(wanted, llm.generate(prompts, sampling, use_tqdm=False))
