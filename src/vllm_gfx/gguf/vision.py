"""A vision tower's settings and its processor's, from the header of an mmproj file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from vllm_gfx.gguf import names
from vllm_gfx.gguf.config import Settings, Values
from vllm_gfx.gguf.header import Header, Unknown
from vllm_gfx.models.config import Config

SIZES = {"embedding_length": "hidden_size", "feed_forward_length": "intermediate_size"}
LAYERS = {"block_count": "num_hidden_layers", "attention.head_count": "num_attention_heads"}
QWEN_TOKENS = {f"{kind}_token": f"<|{kind}_pad|>" for kind in ("image", "video")}
QWEN_TOKENS |= {f"vision_{end}_token": f"<|vision_{end}|>" for end in ("start", "end")}
QWEN_IMAGE_TOKENS = 8, 4096
"""The fewest and the most, as llama.cpp has them."""
GEMMA3_TOKENS = {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>"}
GEMMA3_TOKENS |= {"eoi_token": "<end_of_image>"}
GEMMA4_TOKENS = {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
GEMMA4_TOKENS |= {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"}
GEMMA4_TOKENS |= {"video_token": "<|video|>"}


@dataclass(frozen=True)
class Tower:
    model_type: str
    model_class: str
    settings: Settings
    processor: Settings
    """processor_config.json"""
    tokens: Mapping[str, str]
    others: Settings = field(default_factory=dict)
    text: Settings = field(default_factory=dict)
    """What changes in config.json outside the tower's settings, and in the language model's."""


def normalising(own: Values) -> Settings:
    """vLLM does this on the GPU, by what the file states and not by the processor's defaults."""
    return {"do_rescale": True, "do_normalize": True} | {
        key: own.get(key) for key in ("image_mean", "image_std")
    }


def shape(header: Header, name: str, dimensions: int) -> tuple[int, ...]:
    if name not in header.tensors or len(header.tensors[name].shape) != dimensions:
        raise Unknown(f"it has no {name}")
    return header.tensors[name].shape


def qwen35(own: Values, header: Header, text: Config) -> Tower:
    patch, merged = own.size("patch_size"), own.size("spatial_merge_size", 2)
    shape(header, names.SECOND_FRAME, 4)
    settings: Settings = own.sizes(SIZES | {"block_count": "depth", "attention.head_count": "num_heads"}) | {
        "patch_size": patch,
        "spatial_merge_size": merged,
        "out_hidden_size": text["hidden_size"],
        "num_position_embeddings": shape(header, "v.position_embd.weight", 2)[0],
        "deepstack_visual_indexes": [],
    }
    patches = {"patch_size": patch, "merge_size": merged, **normalising(own)}
    fewest, most = (count * (patch * merged) ** 2 for count in QWEN_IMAGE_TOKENS)
    images = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "size": {"shortest_edge": fewest, "longest_edge": most},
    }
    processor = {
        "processor_class": "Qwen3VLProcessor",
        "image_processor": images | patches,
        "video_processor": {"video_processor_type": "Qwen3VLVideoProcessor", **patches},
    }
    model_class = text["architectures"][0].replace("CausalLM", "ConditionalGeneration")
    return Tower(text["model_type"].removesuffix("_text"), model_class, settings, processor, QWEN_TOKENS)


def gemma3(own: Values, header: Header, text: Config) -> Tower:
    side, patch = own.size("image_size"), own.size("patch_size")
    tokens = (side // patch // own.size("projector.scale_factor", 4)) ** 2
    settings = own.sizes(SIZES | LAYERS | {"attention.layer_norm_epsilon": "layer_norm_eps"})
    settings |= {"image_size": side, "patch_size": patch, "vision_use_head": False}
    images = {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": side, "width": side}}
    processor = {"processor_class": "Gemma3Processor", "image_seq_length": tokens}
    processor["image_processor"] = images | normalising(own)
    others = {"mm_tokens_per_image": tokens}
    return Tower("gemma3", "Gemma3ForConditionalGeneration", settings, processor, GEMMA3_TOKENS, others)


def of_gemma4(own: Values, text: Config, model_type: str, name: str, settings: Settings) -> Tower:
    """Only the models with embeddings for each layer read an image's tokens in order."""
    patches = {
        "patch_size": own.size("patch_size"),
        "pooling_kernel_size": own.size("projector.scale_factor", 3),
    }
    scaling = {"do_rescale": True, "do_normalize": False}  # The tower centres the pixels itself.
    processor = {
        "processor_class": f"{name}Processor",
        "image_processor": {"image_processor_type": f"{name}ImageProcessor", **patches, **scaling},
        "video_processor": {"video_processor_type": f"{name}VideoProcessor", **patches, **scaling},
        "feature_extractor": {"feature_extractor_type": f"{name}AudioFeatureExtractor"},
    }
    order = None if text.get("hidden_size_per_layer_input") else "vision"
    changed = {"model_type": f"{model_type}_text", "use_bidirectional_attention": order}
    model_class = f"{name}ForConditionalGeneration"
    return Tower(model_type, model_class, settings | patches, processor, GEMMA4_TOKENS, text=changed)


def gemma4(own: Values, header: Header, text: Config) -> Tower:
    settings = own.sizes(SIZES | LAYERS)
    head = shape(header, "v.blk.0.attn_q_norm.weight", 1)[0]
    settings |= {
        "head_dim": head,
        "num_key_value_heads": shape(header, "v.blk.0.attn_k.weight", 2)[0] // head,
        "position_embedding_size": shape(header, "v.position_embd.weight", 3)[1],
        "use_clipped_linears": "v.blk.0.attn_q.input_max" in header.tensors,
        "standardize": "v.std_bias" in header.tensors,
        "default_output_length": 280,
    }
    return of_gemma4(own, text, "gemma4", "Gemma4", settings)


def gemma4_unified(own: Values, header: Header, text: Config) -> Tower:
    _, positions, width = shape(header, "v.position_embd.weight", 3)
    settings = {"mm_embed_dim": width, "output_proj_dims": width, "mm_posemb_size": positions}
    return of_gemma4(own, text, "gemma4_unified", "Gemma4Unified", settings | {"num_soft_tokens": 280})


MAKERS: dict[tuple[str, str], Callable[[Values, Header, Config], Tower]] = {
    ("qwen35", "qwen3vl_merger"): qwen35,
    ("qwen35moe", "qwen3vl_merger"): qwen35,
    ("gemma3", "gemma3"): gemma3,
    ("gemma4", "gemma4v"): gemma4,
    ("gemma4", "gemma4uv"): gemma4_unified,
}
"""By the model's architecture and the kind of projector."""


def projector(header: Header) -> str:
    return str(header.values.get("clip.vision.projector_type") or header.values.get("clip.projector_type"))


def tower(header: Header, architecture: str, text: Config) -> Tower:
    own, kind = Values(header, "clip.vision."), projector(header)
    if (architecture, kind) not in MAKERS or own.get("projection_dim") != text["hidden_size"]:
        raise Unknown("it is another model's")
    for name in filter(names.is_vision, header.tensors):
        if name != names.SECOND_FRAME and not names.original(name, architecture, 0, kind):
            raise Unknown(f"we do not know its {name!r}")
    return MAKERS[architecture, kind](own, header, text)
