"""What transformers calls each tensor that llama.cpp's converter has renamed. A family that is not here is refused."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

Names = Mapping[str, str]


def weights(names: Names, ends: tuple[str, ...] = ("weight",)) -> dict[str, str]:
    return {f"{theirs}.{end}": f"{ours}.{end}" for theirs, ours in names.items() for end in ends}


def with_biases(names: Names) -> dict[str, str]:
    return weights(names, ("weight", "bias"))


@dataclass(frozen=True)
class Family:
    model_type: str
    model_class: str
    block: Names
    others: Names = field(default_factory=dict)


QKV = {f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"}
OUT = {"attn_output": "self_attn.o_proj"}
HEAD_NORMS = weights({f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"})
ATTENTION = weights({"attn_norm": "input_layernorm", **QKV, **OUT})
PARTS = ("gate", "up", "down")
FFN = {f"ffn_{part}": f"mlp.{part}_proj" for part in PARTS}
MLP = weights(FFN)
STACKS = {f"ffn_{part}_exps": f"experts.{part}_proj" for part in (*PARTS, "gate_up")}
EXPERTS = weights({"ffn_gate_inp": "mlp.gate", **STACKS})
LLAMA = ATTENTION | weights({"ffn_norm": "post_attention_layernorm"})
AFTER_ATTENTION = weights({"post_attention_norm": "post_attention_layernorm"})
DELTA_NET = {"attn_qkv": "in_proj_qkv", "attn_gate": "in_proj_z", "ssm_alpha": "in_proj_a"}
DELTA_NET |= {"ssm_beta": "in_proj_b", "ssm_conv1d": "conv1d", "ssm_norm": "norm", "ssm_out": "out_proj"}
QWEN35 = ATTENTION | HEAD_NORMS | AFTER_ATTENTION
QWEN35 |= weights({theirs: f"linear_attn.{ours}" for theirs, ours in DELTA_NET.items()})
QWEN35 |= {"ssm_a": "linear_attn.A_log", "ssm_dt.bias": "linear_attn.dt_bias"}
SHARED_EXPERT = weights({f"ffn_{part}_shexp": f"mlp.shared_expert.{part}_proj" for part in PARTS})
SHARED_EXPERT |= weights({"ffn_gate_inp_shexp": "mlp.shared_expert_gate"})
GEMMA = ATTENTION | HEAD_NORMS | AFTER_ATTENTION | MLP
GEMMA |= weights({"ffn_norm": "pre_feedforward_layernorm", "post_ffw_norm": "post_feedforward_layernorm"})
GEMMA4 = GEMMA | weights({f"post_ffw_norm_{n}": f"post_feedforward_layernorm_{n}" for n in (1, 2)})
GEMMA4 |= weights({"pre_ffw_norm_2": "pre_feedforward_layernorm_2", "ffn_gate_inp": "router.proj", **STACKS})
GEMMA4 |= weights({"inp_gate": "per_layer_input_gate", "proj": "per_layer_projection"})
GEMMA4 |= {
    "post_norm.weight": "post_per_layer_input_norm.weight",
    "layer_output_scale.weight": "layer_scalar",
}
GEMMA4 |= {"ffn_gate_inp.scale": "router.scale", "ffn_down_exps.scale": "router.per_expert_scale"}
PER_LAYER = {"token_embd": "embed_tokens_per_layer", "model_proj": "per_layer_model_projection"}
PER_LAYER |= {"proj_norm": "per_layer_projection_norm"}
GPT_OSS = ATTENTION | AFTER_ATTENTION | with_biases({**QKV, **OUT, **STACKS, "ffn_gate_inp": "mlp.router"})
FAMILIES = {
    "llama": Family("llama", "LlamaForCausalLM", LLAMA | MLP),
    "qwen2": Family("qwen2", "Qwen2ForCausalLM", LLAMA | MLP | with_biases(QKV)),
    "qwen3": Family("qwen3", "Qwen3ForCausalLM", LLAMA | MLP | HEAD_NORMS),
    "qwen3moe": Family("qwen3_moe", "Qwen3MoeForCausalLM", LLAMA | EXPERTS | HEAD_NORMS),
    "qwen35": Family("qwen3_5_text", "Qwen3_5ForCausalLM", QWEN35 | MLP),
    "qwen35moe": Family("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", QWEN35 | EXPERTS | SHARED_EXPERT),
    "gemma3": Family("gemma3_text", "Gemma3ForCausalLM", GEMMA),
    "gemma4": Family(
        "gemma4_text",
        "Gemma4ForCausalLM",
        GEMMA4,
        weights({f"per_layer_{theirs}": ours for theirs, ours in PER_LAYER.items()}),
    ),
    "gpt-oss": Family("gpt_oss", "GptOssForCausalLM", GPT_OSS | {"attn_sinks.weight": "self_attn.sinks"}),
}
"""By the file's architecture."""
EMBEDDING, HEAD, FREQUENCIES = "token_embd.weight", "output.weight", "rope_freqs.weight"
AROUND = {EMBEDDING: "embed_tokens.weight", "output_norm.weight": "norm.weight"}
MTP = {"eh_proj": "fc", "enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden"}
MTP = weights({f"nextn.{theirs}": ours for theirs, ours in (MTP | {"shared_head_norm": "norm"}).items()})


@dataclass(frozen=True)
class Tower:
    blocks: str
    block: Names
    others: Names


def under(prefix: str, names: Names) -> dict[str, str]:
    return {theirs: f"{prefix}.{ours}" for theirs, ours in names.items()}


QWEN_BLOCK = {"ln1": "norm1", "ln2": "norm2", "attn_qkv": "attn.qkv", "attn_out": "attn.proj"}
QWEN_BLOCK |= {"ffn_up": "mlp.linear_fc1", "ffn_down": "mlp.linear_fc2"}
QWEN_ENDS = {"v.patch_embd": "patch_embed.proj", "v.position_embd": "pos_embed", "v.post_ln": "merger.norm"}
QWEN_ENDS |= {"mm.0": "merger.linear_fc1", "mm.2": "merger.linear_fc2"}
SECOND_FRAME = "v.patch_embd.weight.1"
SIGLIP = "vision_tower.vision_model"
SIGLIP_BLOCK = {"ln1": "layer_norm1", "ln2": "layer_norm2", **QKV, "attn_out": "self_attn.out_proj"}
SIGLIP_BLOCK |= {"ffn_up": "mlp.fc1", "ffn_down": "mlp.fc2"}
SIGLIP_ENDS = {"v.patch_embd": "embeddings.patch_embedding", "v.post_ln": "post_layernorm"}
SIGLIP_ENDS |= {"v.position_embd": "embeddings.position_embedding"}
GEMMA3_ENDS = {"mm.input_projection.weight": "mm_input_projection_weight"}
GEMMA3_ENDS |= weights({"mm.soft_emb_norm": "mm_soft_emb_norm"})
CLIPPED = {**QKV, **FFN, "attn_out": "self_attn.o_proj"}
GEMMA4_BLOCK = HEAD_NORMS | weights({theirs: f"{ours}.linear" for theirs, ours in CLIPPED.items()})
GEMMA4_BLOCK |= weights(CLIPPED, ("input_min", "input_max", "output_min", "output_max"))
GEMMA4_BLOCK |= weights({"ln1": "input_layernorm", "attn_post_norm": "post_attention_layernorm"})
GEMMA4_BLOCK |= weights({"ln2": "pre_feedforward_layernorm", "ffn_post_norm": "post_feedforward_layernorm"})
GEMMA4_ENDS = {"v.patch_embd.weight": "patch_embedder.input_proj.weight", "v.std_bias": "std_bias"}
GEMMA4_ENDS |= {
    "v.position_embd.weight": "patch_embedder.position_embedding_table",
    "v.std_scale": "std_scale",
}
GEMMA4_PROJECTOR = weights({"mm.input_projection": "embed_vision.embedding_projection"})
UNIFIED = {"v.patch_embd": "patch_dense", "v.patch_norm.1": "patch_ln1", "v.patch_norm.2": "patch_ln2"}
UNIFIED = with_biases(UNIFIED | {"v.patch_norm.3": "pos_norm"}) | {"v.position_embd.weight": "pos_embedding"}
TOWERS = {
    "qwen3vl_merger": Tower(
        "visual.blocks", with_biases(QWEN_BLOCK), under("visual", with_biases(QWEN_ENDS))
    ),
    "gemma3": Tower(
        f"{SIGLIP}.encoder.layers",
        with_biases(SIGLIP_BLOCK),
        under(SIGLIP, with_biases(SIGLIP_ENDS)) | under("multi_modal_projector", GEMMA3_ENDS),
    ),
    "gemma4v": Tower(
        "vision_tower.encoder.layers", GEMMA4_BLOCK, under("vision_tower", GEMMA4_ENDS) | GEMMA4_PROJECTOR
    ),
    "gemma4uv": Tower("", {}, under("vision_embedder", UNIFIED) | GEMMA4_PROJECTOR),
}
"""By an mmproj file's kind of projector."""


def split(name: str) -> tuple[int | None, str]:
    """A tensor's block, and its name within that."""
    found = re.fullmatch(r"(?:v\.)?blk\.(\d{1,4})\.(.+)", name)
    return (int(found[1]), found[2]) if found else (None, name)


def is_vision(name: str) -> bool:
    return name.startswith(("v.", "mm.")) and not name.startswith("mm.a.")


def original(name: str, architecture: str, layers: int, projector: str | None = None) -> str | None:
    """None for a tensor that we do not know. An MTP head's blocks come after the model's `layers`."""
    family, (block, rest) = FAMILIES[architecture], split(name)
    if name == HEAD:
        return "lm_head.weight"
    if is_vision(name) and projector:
        tower = TOWERS[projector]
        prefix, names = (
            ("model", tower.others) if block is None else (f"model.{tower.blocks}.{block}", tower.block)
        )
    elif block is not None and block >= layers:
        prefix, names = ("mtp", MTP) if rest in MTP else (f"mtp.layers.{block - layers}", family.block)
    else:
        model = "model.language_model" if projector else "model"
        prefix, names = (
            (model, {**AROUND, **family.others})
            if block is None
            else (f"{model}.layers.{block}", family.block)
        )
    return f"{prefix}.{names[rest]}" if rest in names else None
