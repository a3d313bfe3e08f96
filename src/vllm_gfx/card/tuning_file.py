"""What `tune` has found for one kind of card. It names no user, machine, path or model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vllm_gfx.card import identity
from vllm_gfx.card.identity import Card
from vllm_gfx.card.parts import Layers
from vllm_gfx.findings import Finding
from vllm_gfx_hardware.tuning import Place

MOST_BYTES = 2**22


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Choice(Entry):
    setting: str
    tokens: int = Field(ge=1, le=2**20)
    shape: tuple[bool | int | str, ...]
    value: str | None
    """None where the default was timed, and stays."""
    gain: float = 1

    @property
    def place(self) -> Place:
        return Place(self.setting, self.tokens, self.shape)


class Switch(Entry):
    shapes: str
    """A hash of the sizes and the format of the models that it holds for."""
    switch: str
    is_set: bool


class File(Entry):
    format: Literal[1]
    card: dict[str, str | int]
    choices: list[Choice]
    switches: list[Switch]


class Tuning:
    """Files laid over each other, the last on top."""

    def __init__(self, *files: File) -> None:
        self.choices = {each.place: each for file in files for each in file.choices}
        self.switches = {(each.shapes, each.switch): each for file in files for each in file.switches}

    @property
    def values(self) -> dict[Place, str]:
        return {place: each.value for place, each in self.choices.items() if each.value is not None}

    def set_for(self, shapes: str) -> list[str]:
        return sorted(each.switch for each in self.switches.values() if each.shapes == shapes and each.is_set)

    def text(self, card: Card) -> str:
        """An entry to a line, in one order, so that two files can be compared."""
        file = File(format=1, card=card.facts, choices=[], switches=[]).model_dump_json(
            include={"format", "card"}
        )
        for name, entries in {"choices": self.choices.values(), "switches": self.switches.values()}.items():
            lines = ",".join(sorted(f"\n{each.model_dump_json()}" for each in entries))
            file = f'{file[:-1]},\n"{name}":[{lines}]}}'
        return file


def shapes(layers: Layers, gpus: int) -> str:
    """Fine-tunes of one model share it."""
    sizes = {
        name: value
        for name, value in layers.model.text.items()
        if type(value) is int and not name.endswith(("_id", "_index", "_embeddings"))
    }
    return identity.digest(layers.model.config.get("model_type"), sizes, layers.format, gpus)


def parse(path: Path) -> File:
    with path.open("rb") as file:
        return File.model_validate_json(file.read(MOST_BYTES).decode("utf-8-sig"))


def fault(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return first["msg"] + (f", at {'.'.join(map(str, first['loc']))}" if first["loc"] else "")


def read(paths: list[Path], card: Card, is_own: bool) -> Iterator[File | Finding]:
    """The files that are for this card. Ours cover many cards, so only the user's own get a note for another's."""
    others, has_one = [], False
    for path in paths:
        try:
            file = parse(path)
        except (OSError, ValueError) as error:
            message = f"The tuning in {path} is ignored, since it is damaged: {fault(error)}."
            yield Finding("tuning-damaged", "warning", message, "vllm-gfx tune  # or delete the file")
            continue
        if file.card == card.facts:
            has_one = True
            yield file
        else:
            others.append((path, ", ".join(f"{name} {value}" for name, value in file.card.items())))
    for path, facts in others if is_own and not has_one else ():
        message = f"The tuning in {path} is ignored, since it is for another card: {facts}."
        yield Finding("tuning-other-card", "info", message, "vllm-gfx tune")
