"""The result file. Its format is stored: a key may be added, with a default, but none may change."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from vllm_gfx import files
from vllm_gfx.bench.schema import Invalid, Many, Number, Switch, Whole, parse, read

FORMAT = 1
MOST_MIB = 32
Positive = Annotated[Number, Field(ge=1e-9)]


@dataclass(frozen=True)
class Speed:
    """What one load measured."""

    ttft_ms: Positive
    """The median time to the first token."""
    decode_tokens_per_s: Positive
    """Of one request: the inverse of the median time for each token after the first."""
    input_tokens: Whole
    output_tokens: Whole
    acceptance_length: Number | None = None
    """Tokens gained by each speculative step, or None if no step had a draft."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further figures, under the names of `vllm bench serve`, which vLLM may change."""


@dataclass(frozen=True)
class Score:
    """What lm-eval measured."""

    task: str
    metric: str
    value: Number
    stderr: Number | None
    samples: Whole
    higher_is_better: Switch = True


@dataclass(frozen=True)
class Run:
    """One start of a case's server. A run that failed keeps what it had measured."""

    started: str
    """In ISO 8601."""
    error: str | None = None
    """Why it failed, or None if it passed."""
    runner: str | None = None
    """V1 or V2, in a result from a vLLM that had two model runners."""
    speed: Speed | None = None
    accuracy: Score | None = None


@dataclass(frozen=True)
class Case:
    name: str
    settings: dict[str, Any]
    """The suite's entry, with the content of its config file. For comparing and reading, not for parsing."""
    runs: Many[Run]

    @property
    def error(self) -> str | None:
        return next((run.error for run in self.runs if run.error is not None), None)


@dataclass(frozen=True)
class Build:
    command: str
    manifest: dict[str, Any] | None
    """None for a vLLM that has none."""


@dataclass(frozen=True)
class Host:
    name: str
    kernel: str
    cpu: str
    cores: Whole
    gpus: Many[str]


@dataclass(frozen=True)
class Results:
    build: Build
    host: Host
    cases: Many[Case]

    def case(self, name: str) -> Case | None:
        return next((case for case in self.cases if case.name == name), None)


def dumps(results: Results) -> str:
    return json.dumps({"format": FORMAT, **asdict(results)}, indent=2, allow_nan=False)


def load(path: Path) -> Results:
    """Keys that a later version added are passed over."""
    try:
        data = json.loads(read(path, MOST_MIB))
        if not isinstance(data, dict) or type(data.get("format")) is not int:
            raise ValueError("it has no format number")
        if data["format"] != FORMAT:
            raise Invalid(
                f"it has format {data['format']}, and this vllm-gfx reads {FORMAT}; use a newer one"
            )
        return parse(Results, data)
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{path}: not a result file of vllm-gfx bench: {error}") from error
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None


def save(results: Results, path: Path) -> None:
    files.replace(path, dumps(results))
