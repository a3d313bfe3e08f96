"""What whole steps of three models cost on gfx906, by kernel."""

from collections.abc import Mapping

from dev.counts.step.sample import WORKGROUPS, Cost
from vllm_gfx import markdown
from vllm_gfx_hardware import choice

TARGET, CONTEXT, STREAMS = "gfx906", 2048, 8
STEPS = ("1 stream", f"{STREAMS} streams", "prefill")
# Each model's format, and what it leaves in 16 bits beyond routers, lm_head and a delta net's narrow projections.
MODELS = {
    "Qwen3.5-35B-A3B": ("awq", ("self_attn", "linear_attn", "shared_expert")),
    "Qwen3.5-27B": ("awq", ()),
    "gpt-oss-20b": ("mxfp4", ()),
}
ROUNDED = "Qwen3.5-35B-A3B"
Costs = Mapping[str, Cost]
"""By kernel."""


def cell(cost: Cost | None) -> str:
    if cost is None:
        return ""
    instructions = "-" if cost.instructions is None else f"{cost.instructions / 1e6:,.1f}"
    return f"{cost.launches:,} / {cost.read / 1e6:,.0f} / {instructions}"


def table(steps: Mapping[str, Costs]) -> str:
    def weight(kernel: str) -> tuple[object, ...]:
        costs = [steps[step].get(kernel, Cost()) for step in STEPS]
        return (
            all(each.instructions is None for each in costs),
            *(-(each.instructions or 0) for each in costs),
            kernel,
        )

    kernels = sorted({kernel for costs in steps.values() for kernel in costs}, key=weight)
    rows = [[kernel, *(cell(steps[step].get(kernel)) for step in STEPS)] for kernel in kernels]
    total = ["all that is counted", *(cell(sum(steps[step].values(), Cost())) for step in STEPS)]
    return markdown.table(["kernel", *STEPS], [*rows, total])


def rounding_table(plain: Costs, rounded: Costs) -> str:
    totals = {"as in the checkpoint": plain, "rounded to 8 bits": rounded}
    sums = {name: sum(costs.values(), Cost()) for name, costs in totals.items()}
    rows = [[name, f"{total.linear_weights / 1e6:,.0f}", cell(total)] for name, total in sums.items()]
    return markdown.table(["those layers", "their megabytes", "the whole step"], rows)


def title(name: str) -> str:
    format, plain = MODELS[name]
    return f"{name}, {format.upper()}{', with only its routed experts in 4 bits' * bool(plain)}"


def summary(counted: Mapping[tuple[str, bool], Mapping[str, Costs]]) -> str:
    def totals(name: str, is_rounded: bool) -> list[str]:
        steps = counted[name, is_rounded]
        return [cell(sum(steps[step].values(), Cost())) if step in steps else "" for step in STEPS]

    rows = [[title(name), *totals(name, False)] for name in MODELS]
    rows.append([f"{ROUNDED}, with {choice.ROUNDING}", *totals(ROUNDED, True)])
    return markdown.joined(
        f"vLLM's engine runs each model on {TARGET} at its real shapes, with no weights and a random router. Each "
        f"stream has {CONTEXT:,} tokens of context, and the prefill has as many. A cell is **launches / megabytes "
        f"read / millions of vector instructions**, scaled up from about {WORKGROUPS} workgroups of each launch.",
        markdown.table(["model", *STEPS], rows),
        "rocBLAS, vLLM's HIP operators and torch's own kernels add no instructions here. Each call of those counts "
        "as one launch that reads all of its inputs, which overstates gpt-oss's rotary embedding. A server "
        "launches fewer kernels, because torch.compile fuses small ones.",
    )


def text() -> str:
    from dev.counts.step import engine

    counted = engine.count_all()
    blocks = [
        summary(counted),
        "### By kernel",
        "The bytes read from an array are those that the lanes load, up to the array's size. The KV cache is "
        "large, so a prefill's keys count each time that they are loaded. With a shared expert, our MoE kernels "
        "have two kinds of workgroup, so their samples are rougher than the others.",
    ]
    for name in MODELS:
        blocks += [f"**{title(name)}**", table(counted[name, False])]
        if name == ROUNDED:
            blocks += [
                f"`{choice.ROUNDING}` rounds the layers that this checkpoint leaves in 16 bits, and `lm_head`. "
                "This is its decode of 1 stream. Their megabytes are the sizes of the weights and scales that "
                "the step's launches take, with the routers and the shared experts.",
                rounding_table(*(counted[name, each][STEPS[0]] for each in (False, True))),
            ]
    return markdown.joined(*blocks)
