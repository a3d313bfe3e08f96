"""A suite: a TOML file of cases, each naming a --config file. docs/benchmarks.md has the keys."""

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import click
from pydantic import Field

from vllm_gfx import redaction
from vllm_gfx.bench.schema import Closed, Invalid, Many, Number, Switch, Whole, parse, read
from vllm_gfx.launch import config
from vllm_gfx.launch.build import release

NAME = re.compile(r"\w[\w.+-]{0,99}")
VARIABLE = re.compile(r"\$\{?(\w+)\}?")
OUR_FLAGS = re.compile(r"host|port|uds|served-model-name|api-key|ssl-.*|enable-ssl-refresh")
MOST_MIB = 1
SYNTHETIC_DATASETS = ("random", "random-mm", "random-rerank", "prefix_repetition")
READ_DATASETS = (
    *("burstgpt", "custom", "custom_audio", "custom_image", "hf"),
    *("sharegpt", "spec_bench", "speed_bench", "timed_trace"),
)


@dataclass(frozen=True)
class Load(Closed):
    input_tokens: Annotated[Whole, Field(ge=1)] = 128
    output_tokens: Annotated[Whole, Field(ge=2)] = 128
    concurrency: Annotated[Whole, Field(ge=1)] = 1
    prompts: Annotated[Whole, Field(ge=1)] = 10
    warmups: Annotated[Whole, Field(ge=0)] = 1
    image_size: Annotated[Whole, Field(ge=1)] | None = None
    dataset: str | None = None
    dataset_path: str | None = None
    dataset_flags: Many[str] = field(default_factory=list)

    def settings(self) -> dict[str, Any]:
        """A load with no data set has none of those keys, so that it equals one in an older result file."""
        return {key: value for key, value in asdict(self).items() if self.dataset or "dataset" not in key}


@dataclass(frozen=True)
class Accuracy(Closed):
    task: str
    folder: str | None = None
    metric: str | None = None
    shots: Annotated[Whole, Field(ge=0)] | None = None
    limit: Annotated[Whole, Field(ge=2)] | None = None
    concurrency: Annotated[Whole, Field(ge=1)] = 16


@dataclass(frozen=True)
class Requirement(Closed):
    version: str
    why: str = ""


@dataclass(frozen=True)
class Entry(Closed):
    """A [[case]] as it is written."""

    name: str
    config: str
    model: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    vision: Switch = False
    min_acceptance_length: Annotated[Number, Field(ge=1)] | None = None
    requires: dict[str, Requirement] = field(default_factory=dict)
    load: Load = field(default_factory=Load)
    accuracy: Accuracy | None = None


@dataclass(frozen=True)
class File(Closed):
    case: Many[dict[str, Any]]
    defaults: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    entry: Entry
    folder: Path
    flags: dict[str, Any]
    """The config file with the entry's model, less the flags that bench chooses itself."""
    unset: str | None
    """The variable that should name the model, if it is not set."""

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def tokenizer(self) -> str:
        """`vllm bench serve` takes no revision, so it gets the folder that the server has just downloaded."""
        from huggingface_hub import try_to_load_from_cache

        name = str(self.flags.get("tokenizer") or self.flags["model"])
        revision = self.flags.get("tokenizer-revision") or self.flags.get("revision")
        if not revision or Path(name).exists():
            return name
        cached = try_to_load_from_cache(name, "tokenizer_config.json", revision=str(revision))
        return str(Path(cached).parent) if isinstance(cached, str) else name

    def settings(self) -> dict[str, Any]:
        """As a result file holds them: JSON, with no secrets."""
        whole = {**asdict(self.entry), "load": self.entry.load.settings(), "config": self.flags}
        return dict(redaction.data(json.loads(json.dumps(whole, default=str), parse_constant=str)))

    @property
    def secrets(self) -> list[str]:
        given = {**self.flags, **self.entry.env}
        return [
            value for name, value in given.items() if redaction.is_secret(name) and isinstance(value, str)
        ]

    @property
    def dataset_path(self) -> str | None:
        """A file beside the suite, or else a name on Hugging Face."""
        path = self.entry.load.dataset_path
        return str(file) if path and os.path.exists(file := self.folder / os.path.expanduser(path)) else path


def read_flags(path: Path) -> dict[str, Any]:
    try:
        flags = config.load(str(path), is_copied=True)
    except click.UsageError as error:
        raise Invalid(error.message) from None
    spelt = {str(key).replace("_", "-"): value for key, value in flags.items()}
    return {key: value for key, value in spelt.items() if not OUR_FLAGS.fullmatch(key)}


def checked_load(load: Load, folder: Path) -> Load:
    """vLLM would refuse a wrong data set too, but only once the server has started."""
    if load.dataset is None:
        if load.dataset_path or load.dataset_flags:
            raise Invalid("load.dataset: is needed for dataset_path and dataset_flags")
        return load
    known = {name.replace("_", "-"): name for name in (*READ_DATASETS, *SYNTHETIC_DATASETS)}
    if not (name := known.get(load.dataset.strip().lower().replace("_", "-"))):
        raise Invalid(f"load.dataset: must be one of {', '.join(known.values())}")
    if load.image_size:
        raise Invalid("load.image_size: is for random prompts, and cannot go with load.dataset")
    if name in READ_DATASETS and not load.dataset_path:
        raise Invalid(f"load.dataset_path: is needed for {name}")
    file = folder / os.path.expanduser(load.dataset_path or ".")
    if name != "hf" and not os.path.exists(file):
        raise Invalid(f"load.dataset_path: {file} does not exist")
    return replace(load, dataset=name)


def make_case(table: dict[str, Any], folder: Path, environ: Mapping[str, str]) -> Case:
    entry = parse(Entry, table)
    entry = replace(entry, load=checked_load(entry.load, folder))
    if not NAME.fullmatch(entry.name):
        raise Invalid("name: allowed are up to 100 letters, digits and . _ + -")
    for package, requirement in entry.requires.items():
        if not release(requirement.version):
            raise Invalid(f'requires.{package}.version: must be the least version, such as "0.1.24"')
    for name, value in entry.env.items():
        if not name.isidentifier() or "\0" in value:
            raise Invalid(f"env.{name}: allowed in a variable's name are letters, digits and _")
    if entry.accuracy and entry.accuracy.folder and not (folder / entry.accuracy.folder).is_dir():
        raise Invalid(f"accuracy.folder: {folder / entry.accuracy.folder} must be a folder of lm-eval tasks")
    flags, unset = read_flags(folder / entry.config), None
    if model := (entry.model or "").strip():
        if variable := VARIABLE.fullmatch(model):
            model = environ.get(variable[1], "").strip()
            unset = None if model else variable[1]
        flags["model"] = str(Path.home() / model[2:]) if model.startswith("~/") else model
    elif not flags.get("model"):
        raise Invalid(f"model: is needed, here or in {entry.config}")
    return Case(entry, folder, flags, unset)


def with_defaults(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """A table in both, such as `load`, is merged by key."""
    both = [key for key in table if isinstance(table[key], dict) and isinstance(defaults.get(key), dict)]
    return defaults | table | {key: defaults[key] | table[key] for key in both}


def load(path: Path, environ: Mapping[str, str]) -> list[Case]:
    """The cases of a suite's file, or of a folder's suite.toml."""
    path, cases, where = path / "suite.toml" if path.is_dir() else path, list[Case](), ""
    try:
        file = parse(File, tomllib.loads(read(path, MOST_MIB).decode("utf-8-sig")))
        for number, table in enumerate(file.case, 1):
            where = f"case {table.get('name') or number}: "
            cases.append(make_case(with_defaults(table, file.defaults), path.resolve().parent, environ))
            if cases[-1].name in [case.name for case in cases[:-1]]:
                raise Invalid("name: each case needs its own")
        if not cases:
            raise Invalid("case: at least one [[case]] is needed")
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Invalid(f"{path}: a suite is a TOML file in UTF-8, and this is not: {error}") from error
    except Invalid as error:
        raise Invalid(f"{path}: {where}{error}") from None
    return cases


def choose(cases: list[Case], names: Sequence[str]) -> list[Case]:
    """The named cases, or all."""
    known = {case.name.lower() for case in cases}
    wanted = {name.lower() for typed in names for name in typed.replace(",", " ").split()}
    if unknown := sorted(wanted - known):
        raise Invalid(f"the suite has no case {unknown[0]}; it has: {', '.join(case.name for case in cases)}")
    return [case for case in cases if case.name.lower() in (wanted or known)]


def unmet(case: Case, manifest: Mapping[str, Any] | None) -> str | None:
    """Why the case cannot start on this build. A build with no manifest gets the benefit of the doubt."""
    if case.unset:
        return f"set {case.unset} to the model's folder or name"
    for package, needed in case.entry.requires.items():
        if manifest and release(have := manifest["versions"].get(package) or "none") < release(
            needed.version
        ):
            least = f" {needed.version} or newer" if any(release(needed.version)) else ""
            return f"needs {package}{least}, and the build has {have}. {needed.why}".strip()
    return None
