"""vLLM's compiled operators in torch, under the schemas that its ROCm build gives them.

None reads a value back from its device, so a graph can capture them. An operator that is not here is still
defined, since vLLM's compiler passes name many that they never call, and calling it is an error.
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dev.fake_gpu.checkout import library, schemas

STAND_INS: dict[str, Callable[..., Any]] = {}


def install(tree: Path, dispatch_key: str, calls: Counter[str]) -> None:
    def counted(name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            calls[name] += 1
            return STAND_INS[name](*arguments, **named)

        return call

    for namespace, schema in schemas(tree):
        if "rdna" in schema.partition("(")[0]:  # vLLM looks for these, and without them uses Triton.
            continue
        name = library(namespace).define(schema)
        if name in STAND_INS:
            library(namespace).impl(name, counted(name), "CPU" if "from_cpu" in name else dispatch_key)


def stand_in(function: Callable[..., Any]) -> Callable[..., Any]:
    STAND_INS[function.__name__] = function
    return function


def view_on_gpu(tensor: Tensor) -> Tensor:
    """The same memory as a GPU's tensor that does not own it. With no GPU, the tensor itself."""
    if not torch.version.cuda:
        return tensor.detach()
    storage = tensor.untyped_storage()
    make = vars(torch._C)["_construct_storage_from_data_pointer"]
    alias = make(storage.data_ptr(), torch.device("cuda:0"), storage.nbytes())
    view = torch.empty(0, dtype=tensor.dtype, device="cuda")
    return view.set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())


STAND_INS.update(get_cuda_view_from_cpu_tensor=view_on_gpu, weak_ref_tensor=view_on_gpu)


@stand_in
def rms_norm(out: Tensor, x: Tensor, weight: Tensor | None, epsilon: float) -> None:
    """A weight of two dimensions has a row for each index of the input's first."""
    normed = F.rms_norm(x.float(), x.shape[-1:], None, epsilon)
    out.copy_(normed if weight is None else normed * weight.view(-1, *[1] * (x.dim() - 2), x.size(-1)))


@stand_in
def fused_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor | None, epsilon: float) -> None:
    rms_norm(x, residual.add_(x), weight, epsilon)


@stand_in
def static_scaled_fp8_quant(out: Tensor, x: Tensor, scale: Tensor, _group: object = None) -> None:
    most = torch.finfo(out.dtype).max
    out.copy_((x.float() / scale).clamp(-most, most))


@stand_in
def dynamic_per_token_scaled_fp8_quant(out: Tensor, x: Tensor, scales: Tensor, limit: Tensor | None) -> None:
    most, largest = torch.finfo(out.dtype).max, x.float().abs().amax(-1, keepdim=True)
    scales.copy_(((largest if limit is None else largest.minimum(limit)) / most).clamp(min=1 / (most * 512)))
    static_scaled_fp8_quant(out, x, scales)


@stand_in
def silu_and_mul(out: Tensor, x: Tensor) -> None:
    gate, up = x.float().chunk(2, dim=-1)
    out.copy_(F.silu(gate) * up)


@stand_in
def gelu_tanh_and_mul(out: Tensor, x: Tensor) -> None:
    gate, up = x.float().chunk(2, dim=-1)
    out.copy_(F.gelu(gate, approximate="tanh") * up)


@stand_in
def swigluoai_and_mul(out: Tensor, x: Tensor, alpha: float = 1.702, limit: float = 7.0) -> None:
    gate, up = x[..., ::2].float().clamp(max=limit), x[..., 1::2].float().clamp(-limit, limit)
    out.copy_((up + 1) * gate * torch.sigmoid(alpha * gate))


@stand_in
def rotary_embedding(
    positions: Tensor, query: Tensor, key: Tensor | None, head_size: int, angles: Tensor, is_neox: bool
) -> None:
    cos, sin = angles[positions.flatten(), None].float().chunk(2, dim=-1)
    for heads in (query, key):
        if heads is not None:
            turned = heads.view(positions.numel(), -1, head_size)[..., : angles.size(1)]
            first, second = turned.chunk(2, dim=-1) if is_neox else (turned[..., 0::2], turned[..., 1::2])
            new = first * cos - second * sin, second * cos + first * sin
            first.copy_(new[0])
            second.copy_(new[1])


@stand_in
def topk_softmax(
    weights: Tensor,
    choices: Tensor,
    _places: Tensor,
    logits: Tensor,
    renormalize: bool,
    bias: Tensor | None,
    is_padding: Tensor | None = None,
) -> None:
    scores = logits.float().softmax(-1).nan_to_num()
    best = (scores if bias is None else scores + bias).topk(choices.size(1)).indices
    weights.copy_(scores.gather(1, best))
    if renormalize:
        weights /= weights.sum(-1, keepdim=True).clamp(min=1e-20)
    choices.copy_(best if is_padding is None else best.masked_fill(is_padding[:, None], -1))


@stand_in
def top_k_per_row_decode(logits: Tensor, next_n: int, lengths: Tensor, out: Tensor, *_: int) -> None:
    """The columns of each row's largest visible logits, and then -1."""
    assert next_n == 1
    hidden = torch.arange(logits.size(1), device=logits.device) >= lengths[:, None]
    best = logits.masked_fill(hidden, -torch.inf).topk(min(out.size(1), logits.size(1))).indices
    out.fill_(-1)[:, : best.size(1)] = best.masked_fill(hidden.gather(1, best), -1)


@stand_in
def moe_sum(
    parts: Tensor, out: Tensor, choices: Tensor | None = None, expert_map: Tensor | None = None
) -> None:
    if choices is not None:
        parts = parts.masked_fill((local(choices, expert_map) < 0)[..., None], 0)
    out.copy_(parts.float().sum(dim=1))


def local(choices: Tensor, expert_map: Tensor | None) -> Tensor:
    """Each choice's expert on this GPU, or -1."""
    return choices if expert_map is None else expert_map[choices].masked_fill(choices < 0, -1)


@stand_in
def moe_align_block_size(
    choices: Tensor,
    experts: int,
    block: int,
    slots: Tensor,
    owners: Tensor,
    used: Tensor,
    expert_map: Tensor | None,
    *_unused: None,
) -> None:
    """Each expert's choices in blocks, the last of them padded."""
    flat, device = local(choices, expert_map).flatten().long(), choices.device
    chose = flat[:, None] == torch.arange(experts, device=device)
    sizes = (chose.sum(0) + block - 1) // block * block
    ends = sizes.cumsum(0)
    places = ((ends - sizes + chose.cumsum(0) - 1) * chose).sum(1).masked_fill(flat < 0, len(slots))
    spare = slots.new_full([len(slots) + 1], len(flat))
    slots.copy_(spare.scatter_(0, places, torch.arange(len(flat), device=device).to(slots.dtype))[:-1])
    found = torch.searchsorted(ends, torch.arange(len(owners), device=device) * block, right=True)
    owners.copy_(found.masked_fill(found == experts, -1))
    used.copy_(ends[-1:])


@stand_in
def moe_lora_align_block_size(
    choices: Tensor,
    adapter_of_token: Tensor,
    count: int,
    block: int,
    adapters: int,
    _slots_each: int,
    _blocks_each: int,
    slots: Tensor,
    owners: Tensor,
    used: Tensor,
    *_: object,
) -> None:
    """The same for each adapter, with the choices of its own tokens."""
    rows = zip(slots.view(adapters, -1), owners.view(adapters, -1), used[:, None], strict=True)
    for adapter, row in enumerate(rows):
        moe_align_block_size(
            choices.where(adapter_of_token[:, None] == adapter, -1), count, block, *row, None
        )


@stand_in
def concat_and_cache_mla(
    latent: Tensor, rotated: Tensor, cache: Tensor, slots: Tensor, cache_type: str, _scale: Tensor
) -> None:
    """Padding goes to block 0, as in reshape_and_cache."""
    if cache_type != "auto":
        raise NotImplementedError(f"there is no stand-in for a cache of {cache_type}")
    rows, size = torch.cat([latent, rotated], dim=-1)[: len(slots)], cache.size(1)
    cache[slots.clamp(min=0) // size, slots.clamp(min=0) % size] = rows.masked_fill((slots < 0)[:, None], 0)


@stand_in
def gather_and_maybe_dequant_cache(
    cache: Tensor,
    out: Tensor,
    tables: Tensor,
    starts: Tensor,
    sequence_of_token: Tensor,
    tokens: int,
    _cache_type: str,
    _scale: Tensor,
    first_keys: Tensor | None = None,
) -> None:
    owners = sequence_of_token[:tokens].long()
    keys = (
        torch.arange(tokens, device=out.device)
        - starts[owners]
        + (0 if first_keys is None else first_keys[owners])
    )
    out[:tokens] = cache[tables[owners, keys // cache.size(1)], keys % cache.size(1)]


@stand_in
def merge_attn_states(
    out: Tensor,
    out_sums: Tensor | None,
    first: Tensor,
    first_sums: Tensor,
    second: Tensor,
    second_sums: Tensor,
    *_: object,
) -> None:
    """Two parts of a softmax as one. A part with no key has an infinite log-sum."""
    sums = torch.stack([first_sums, second_sums]).nan_to_num(-1e30, -1e30, -1e30)
    shares = sums.softmax(0).mT[..., None]
    out.copy_((torch.stack([first, second]).nan_to_num() * shares).sum(0))
    if out_sums is not None:
        out_sums.copy_(sums.logsumexp(0))


@stand_in
def wvSplitK(weight: Tensor, x: Tensor, bias: Tensor | None, _compute_units: int) -> Tensor:
    return F.linear(x, weight, bias)


@stand_in
def swmmacGEMM(x: Tensor, weight: Tensor, bias: Tensor | None, _rows: int, _compute_units: int) -> Tensor:
    return F.linear(x, weight, bias)


@stand_in
def LLMM1(weight: Tensor, x: Tensor, _rows_in_block: int) -> Tensor:
    return F.linear(x, weight)


@stand_in
def reshape_and_cache(
    key: Tensor, value: Tensor, keys: Tensor, values: Tensor, slots: Tensor, cache_type: str, *_scales: Tensor
) -> None:
    """A padding token, whose slot is -1, writes zeros to block 0, which vLLM gives to no request."""
    if cache_type != "auto":
        raise NotImplementedError(f"there is no stand-in for a cache of {cache_type}")
    padding, slots, size = (slots < 0)[:, None, None], slots.clamp(min=0), values.size(3)
    key, value = (each[: len(slots)].masked_fill(padding, 0) for each in (key, value))
    keys[slots // size, :, :, slots % size] = key.unflatten(2, (-1, keys.size(4)))
    values[slots // size, :, :, slots % size] = value


@stand_in
def reshape_and_cache_flash(
    key: Tensor, value: Tensor, keys: Tensor, values: Tensor, slots: Tensor, cache_type: str, *scales: Tensor
) -> None:
    """The same, for caches of (block, slot, head, size)."""
    by_head = keys.transpose(1, 2).unsqueeze(2), values.permute(0, 2, 3, 1)
    reshape_and_cache(key, value, *by_head, slots, cache_type, *scales)
