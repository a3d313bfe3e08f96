"""Some files hold several projections in one tensor. This lists each of them by itself, where it lies."""

from collections.abc import Mapping
from dataclasses import replace

from vllm_gfx.gguf import names
from vllm_gfx.gguf.header import Tensor


def rows_of_parts(role: str, rows: int, beside: Mapping[str, Tensor], architecture: str) -> dict[str, int]:
    """`beside` has the tensors of the same block. The layer's output shows how many rows a part has."""
    if role == "ssm_beta_alpha":
        return {"ssm_beta": rows // 2, "ssm_alpha": rows // 2}
    if role == "attn_qkv_gate" and (out := beside.get("ssm_out.weight")):
        return {"attn_qkv": rows - out.shape[-1], "attn_gate": out.shape[-1]}
    if role == "attn_qkv" and (out := beside.get("attn_output.weight")):
        queries = out.shape[-1] * (2 if architecture.startswith("qwen35") else 1)  # With their gates.
        return {"attn_q": queries, "attn_k": (rows - queries) // 2, "attn_v": (rows - queries) // 2}
    return {}


def apart(tensors: Mapping[str, Tensor], every: Mapping[str, Tensor], architecture: str) -> dict[str, Tensor]:
    """`tensors` are those of one file, and `every` those of all the model's."""
    blocks: dict[int | None, dict[str, Tensor]] = {}
    for name, tensor in every.items():
        blocks.setdefault(names.split(name)[0], {})[names.split(name)[1]] = tensor
    found = {}
    for name, tensor in tensors.items():
        block, rest = names.split(name)
        role, start = rest.partition(".")[0], tensor.start
        parts = rows_of_parts(role, tensor.shape[0], blocks[block], architecture)
        if sum(parts.values()) != tensor.shape[0] or min(parts.values()) < 1:
            found[name] = tensor
            continue
        for part, rows in parts.items():
            found[name.replace(role, part)] = own = replace(
                tensor, shape=(rows, *tensor.shape[1:]), start=start
            )
            start = own.end
    return found
