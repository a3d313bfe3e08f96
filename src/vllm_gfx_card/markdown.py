"""The report as Markdown, from the same data as its JSON."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vllm_gfx.card import result
from vllm_gfx.markdown import joined, plain, table, verbatim

Data = Mapping[str, Any]

FAILURES_SHOWN = 20
REASON_CHARACTERS = 2000


def of_findings(findings: Sequence[Data]) -> str:
    return "\n".join(f"- {plain(each['message'])} {plain(each.get('fix') or '')}" for each in findings)


def of_first_start(found: Data) -> str:
    attempts = [result.Attempt(**each) for each in found["attempts"]]
    section = result.section(result.Result({}, attempts, found["off"]))
    return joined("## The first start's check", of_findings(found.get("findings", [])), section)


def worst_error(results: Sequence[Data]) -> str:
    """The error nearest to its limit, or furthest past it."""
    measured = [each["measured"] for each in results if "error" in each["measured"]]
    pairs = [(float(each["error"]), float(each["limit"])) for each in measured]
    if not pairs:
        return ""
    error, limit = max(pairs, key=lambda pair: (not pair[0] <= pair[1], pair[0] / pair[1]))
    return f"{error:.1e} of {limit:.1e}"


def of_suite(suite: Data) -> str:
    by_test = defaultdict(list)
    for each in suite["results"]:
        by_test[each["test"].partition("[")[0]].append(each)
    rows = []
    for test, results in by_test.items():
        count = Counter(each["outcome"] for each in results)
        rows.append([test, count["passed"], count["failed"], count["skipped"], worst_error(results)])
    skips = Counter(each["reason"] for each in suite["results"] if each["outcome"] == "skipped")
    failures = [each for each in suite["results"] if each["outcome"] == "failed"]
    return joined(
        "## Kernel tests",
        table(["test", "passed", "failed", "skipped", "worst error, of that allowed"], rows),
        "\n".join(f"- {count} skipped: {plain(reason)}" for reason, count in skips.items()),
        *(
            f"### Failed: {plain(each['test'])}\n\n{verbatim(each['reason'][-REASON_CHARACTERS:])}"
            for each in failures[:FAILURES_SHOWN]
        ),
        "\n".join(f"- Also failed: {plain(each['test'])}" for each in failures[FAILURES_SHOWN:]),
        f"pytest ended with status {suite['status']}:\n\n{verbatim(suite['output'])}"
        if suite["status"]
        else "",
    )


def slower(timings: Sequence[Data]) -> str:
    cases = Counter((each["path"], each["switch"]) for each in timings if each["verdict"] == "slower")
    totals = Counter(each["path"] for each in timings)
    return "\n".join(
        f"- **Our {path} is slower than stock** in {count} of {totals[path]} cases. `{switch}=1` gives stock."
        for (path, switch), count in cases.items()
    )


def spread(times: Sequence[float]) -> str:
    return f"{statistics.median(times):.1f} ({min(times):.1f} to {max(times):.1f})" if times else ""


def of_timings(timings: Sequence[Data]) -> str:
    rows = (
        [each["path"], each["case"], spread(each["ours_us"]), spread(each["stock_us"]), each["verdict"]]
        for each in timings
    )
    errors = dict.fromkeys(
        (each["path"], each["verdict"], each["error"]) for each in timings if each["error"]
    )
    return joined(
        "## Timings",
        slower(timings),
        "Microseconds a call: the median and the range over separate processes.",
        table(["path", "case", "ours", "stock", "verdict"], rows),
        *(f"{path}, {verdict}:\n\n{verbatim(error)}" for path, verdict, error in errors),
    )


def of_smoke(smoke: Data) -> str:
    rows = ([each["name"], each["status"], each["detail"]] for each in smoke["checks"])
    return joined(
        "## Smoke-serve",
        table(["check", "result", "detail"], rows),
        of_findings(smoke["findings"]),
        verbatim("\n".join(smoke["log_tail"])) if smoke["log_tail"] else "",
    )


def of_setting(report: Data) -> str:
    gpu, build = report["gpu"] or {}, report["build"]
    facts = {
        "card": gpu.get("target"),
        "memory": gpu.get("memory_bytes") and f"{gpu['memory_bytes'] / 2**30:.0f} GiB",
        "Linux": report["linux"],
        "set by the launcher": " ".join(f"{name}={value}" for name, value in report["env"].items()),
        "profile": build.get("profile"),
        **build.get("versions", {}),
        "patches": ", ".join(patch["name"] for patch in build.get("patches", [])),
    }
    return table(["", ""], ([name, fact] for name, fact in facts.items() if fact))


def of_report(report: Data) -> str:
    sections: dict[str, Callable[[Any], str]] = {
        "first_start": of_first_start,
        "suite": of_suite,
        "timings": of_timings,
        "smoke": of_smoke,
    }
    return joined(
        f"# check-{report['target']} {'passed' if report['ok'] else 'FAILED'}",
        slower(report["timings"] or []),
        of_findings(report["findings"]),
        of_setting(report),
        *(render(report[name]) for name, render in sections.items() if report[name] is not None),
    )
