"""A comparison as a table with notes, and as JSON."""

from collections.abc import Callable
from dataclasses import asdict
from statistics import geometric_mean
from typing import Any

from vllm_gfx.bench import table
from vllm_gfx.bench.results import Case, Results
from vllm_gfx.compare.noise import Change
from vllm_gfx.compare.verdict import Comparison, Row

HEADING = [
    *("case", "status", "runs"),
    *("TTFT ms A", "B", "Δ%"),
    *("decode tok/s A", "B", "Δ%"),
    *("acceptance", "accuracy"),
]


def both(row: Row, cell: Callable[[Case | None], str]) -> str:
    return table.NOTHING if cell(row.a) == cell(row.b) == table.NOTHING else f"{cell(row.a)} → {cell(row.b)}"


def timing(row: Row, read: table.Reading, change: Change | None) -> list[str]:
    return [
        table.mean(row.a, read),
        table.mean(row.b, read),
        f"{change.percent:+.1f}" if change else table.NOTHING,
    ]


def rows(comparison: Comparison) -> list[list[str]]:
    return [HEADING] + [
        [
            row.name,
            row.status,
            "+".join(str(len(case.runs) if case else 0) for case in (row.a, row.b)),
            *timing(row, lambda speed: speed.ttft_ms, row.ttft),
            *timing(row, lambda speed: speed.decode_tokens_per_s, row.decode),
            *(both(row, cell) for cell in (table.acceptance, table.accuracy)),
        ]
        for row in comparison.rows
    ]


def build(results: Results) -> str:
    match results.build.manifest:
        case {"versions": {"vllm": str(version)}}:
            return f"{results.build.command} (vLLM {version})"
    return results.build.command


def conclusion(comparison: Comparison) -> str:
    if comparison.bad:
        return "FAILED: " + ", ".join(f"{row.name} ({row.status})" for row in comparison.bad) + "."
    unclear = [row.name for row in comparison.rows if row.status in ("cannot tell", "no baseline")]
    return (
        f"No regression is shown, but it cannot tell for {', '.join(unclear)}."
        if unclear
        else "No regression."
    )


def facts(comparison: Comparison) -> list[str]:
    return [f"A: {build(comparison.a)}", f"B: {build(comparison.b)}", *comparison.notes]


def notes(comparison: Comparison) -> list[str]:
    return [*facts(comparison), conclusion(comparison)]


def side(case: Case | None) -> dict[str, Any] | None:
    if not case:
        return None
    score, lengths = table.score(case), table.values(case, lambda speed: speed.acceptance_length)
    return {
        "runs": len(case.runs),
        "error": case.error,
        "acceptance_length": geometric_mean(lengths) if lengths else None,
        "runner": next((run.runner for run in case.runs if run.runner), None),
        "accuracy": score and asdict(score),
    }


def as_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "ok": not comparison.bad,
        "a": {"build": asdict(comparison.a.build), "host": asdict(comparison.a.host)},
        "b": {"build": asdict(comparison.b.build), "host": asdict(comparison.b.host)},
        "cases": [
            {
                "name": row.name,
                "status": row.status,
                "ttft_ms": row.ttft and asdict(row.ttft),
                "decode_tokens_per_s": row.decode and asdict(row.decode),
                "accuracy_verdict": row.accuracy,
                "a": side(row.a),
                "b": side(row.b),
            }
            for row in comparison.rows
        ],
        "notes": comparison.notes,
    }
