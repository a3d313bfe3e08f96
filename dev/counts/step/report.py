"""A step as text and as JSON."""

from collections import defaultdict
from typing import Any

from dev.counts.step import Launch, Step
from vllm_gfx import markdown


def as_json(step: Step) -> dict[str, Any]:
    return {
        "launches": step.count,
        "megabytes": round(step.megabytes),
        "estimated_ms": round(step.ms, 2),
        "estimated_tokens_per_second": round(step.tokens_a_second),
        "estimated_ms_by_bound": {name: round(ms, 2) for name, ms in step.bounds.items()},
    }


def bounds(step: Step, most: int | None = None) -> str:
    return ", ".join(f"{name} {ms / step.ms:.0%}" for name, ms in list(step.bounds.items())[:most])


def summary(step: Step) -> str:
    return (
        f"It has {step.count:,} launches and reads {step.megabytes:,.0f} MB. The estimate is {step.ms:.2f} ms, or "
        f"{step.tokens_a_second:,.0f} tokens a second: {bounds(step)}."
    )


def by_kernel(step: Step) -> str:
    def row(kernel: str, part: Step) -> list[str]:
        counted = [each.times * each.instructions for each in part.launches if each.instructions is not None]
        instructions = f"{sum(counted) / 1e6:,.1f}" if counted else "-"
        return [
            kernel,
            str(part.count),
            f"{part.megabytes:,.0f}",
            instructions,
            f"{part.ms:.3f}",
            bounds(part, 2),
        ]

    found: defaultdict[str, list[Launch]] = defaultdict(list)
    for each in step.launches:
        found[each.kernel].append(each)
    parts = sorted(
        ((kernel, Step(step.case, each)) for kernel, each in found.items()), key=lambda p: -p[1].ms
    )
    header = ["kernel", "launches", "MB read", "millions of instructions", "estimated ms", "bound by"]
    return markdown.table(header, [row(*each) for each in parts])


def listing(step: Step) -> str:
    return "\n".join(
        f"{each.place:>6} x{each.times:<2} {each.us:8.1f} us  {each.kernel}: {each.details}"
        for each in step.launches
    )
