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


def text() -> str:
    from dev.counts.step import engine

    blocks = [
        f"The steps are a decode of 1 and of {STREAMS} streams with {CONTEXT:,} tokens of context each, and a "
        f"prefill of {CONTEXT:,} tokens, on {TARGET}. vLLM's own engine runs each model at its real shapes and "
        "depth, with no weights. The router chooses experts at random.",
        "A cell is **launches / megabytes read / millions of vector instructions**. A launch is scaled up from "
        f"about {WORKGROUPS} of its workgroups. The bytes read from an array are those that the lanes load, up to "
        "the array's size. The KV cache is large, so a prefill's keys count each time that they are loaded.",
        "The interpreter does not have rocBLAS, vLLM's HIP operators or torch's own kernels. Those rows have `-` "
        "for their instructions, one launch for each call, and the size of their inputs for the bytes. The model "
        "is not compiled here, so a server launches fewer: Inductor fuses many norms and small operators.",
    ]
    counted = engine.count_all()
    for name, (format, plain) in MODELS.items():
        blocks += [
            f"**{name}, {format.upper()}{', with only its routed experts in 4 bits' * bool(plain)}**",
            table(counted[name, False]),
        ]
        if name == ROUNDED:
            blocks += [
                f"`{choice.ROUNDING}` rounds the layers that this checkpoint leaves in 16 bits, and `lm_head`. "
                "This is its decode of 1 stream. Their megabytes are the sizes of the weights and scales that "
                "the step's launches take, with the routers and the shared experts.",
                rounding_table(*(counted[name, each][STEPS[0]] for each in (False, True))),
            ]
    return markdown.joined(*blocks)
