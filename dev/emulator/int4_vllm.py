"""Lets a process that dev.emulator.rocm_platform has set up run vLLM's 4-bit layers on CPU tensors.

Our operators and Triton's kernels run in the interpreter. vLLM's other compiled operators, for routing and
between the products, are stood in for with torch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from dev.emulator import int4_host, triton_launch, triton_offline
from vllm_gfx_card.int4_models import vllm


def silu_and_mul(out: torch.Tensor, x: torch.Tensor) -> None:
    gate, up = x.float().chunk(2, dim=-1)
    out.copy_(torch.nn.functional.silu(gate) * up)


def topk_softmax(
    weights: torch.Tensor,
    choices: torch.Tensor,
    _: torch.Tensor,
    logits: torch.Tensor,
    *__: object,
    **___: object,
) -> None:
    best, indices = logits.float().topk(choices.size(1))
    weights.copy_(best.softmax(-1))
    choices.copy_(indices)


def moe_align_block_size(
    choices: torch.Tensor,
    _: int,
    block: int,
    slots: torch.Tensor,
    experts: torch.Tensor,
    used: torch.Tensor,
    *__: object,
) -> None:
    """Each expert's choices in blocks, the last of them padded."""
    blocks = [
        (expert, part)
        for expert in choices[choices >= 0].unique().tolist()
        for part in (choices.flatten() == expert).nonzero().flatten().split(block)
    ]
    slots.fill_(choices.numel())
    experts.fill_(-1)
    used.fill_(len(blocks) * block)
    for index, (expert, part) in enumerate(blocks):
        experts[index], slots[index * block : index * block + len(part)] = expert, part


def moe_lora_align_block_size(
    choices: torch.Tensor,
    adapter_of_token: torch.Tensor,
    count: int,
    block: int,
    adapters: int,
    _slots_each: int,
    _blocks_each: int,
    slots: torch.Tensor,
    experts: torch.Tensor,
    used: torch.Tensor,
    *_: object,
) -> None:
    """The same for each adapter, with the choices of its own tokens."""
    rows = zip(slots.view(adapters, -1), experts.view(adapters, -1), used[:, None], strict=True)
    for adapter, row in enumerate(rows):
        own = choices.where(adapter_of_token[:, None] == adapter, -1)
        moe_align_block_size(own, count, block, *row)


@contextmanager
def interpreting(target: str) -> Iterator[list[str]]:
    """The names of the kernels that run inside the block."""
    ran: list[str] = []

    def ours(name: str, *arguments: object) -> torch.Tensor:
        ran.append(name)
        return int4_host.host().call(name, *arguments).result

    def tritons(launch: triton_offline.Launch) -> None:
        ran.append(launch.name)
        triton_launch.execute(launch)

    int4_host.host()
    for name in int4_host.OPERATORS:
        torch.library.impl(f"_rocm_C::{name}", "CPU", partial(ours, name))
    vars(torch.accelerator).update(empty_cache=lambda: None, max_memory_allocated=lambda: 0)
    torch.library.define("_C::silu_and_mul", "(Tensor! out, Tensor x) -> ()")
    torch.library.impl("_C::silu_and_mul", "CPU", silu_and_mul)
    triton_offline.install(target)
    type(vllm("platforms").current_platform).dispatch_key = "CPU"
    operators = vllm("_custom_ops")
    operators.topk_softmax, operators.moe_align_block_size = topk_softmax, moe_align_block_size
    operators.moe_lora_align_block_size = moe_lora_align_block_size
    operators.moe_sum = lambda parts, out: out.copy_(parts.float().sum(dim=1))
    with triton_offline.capture(tritons), torch.inference_mode():
        yield ran
