"""Has pydantic turn parsed TOML or JSON into dataclasses, and words its complaint for the user."""

from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError, model_validator

T = TypeVar("T")
Whole = Annotated[int, Field(strict=True)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Switch = Annotated[bool, Field(strict=True)]
Many = Annotated[list[T], Field(fail_fast=True)]

WORDING = {
    "missing": "is needed",
    "bool_type": "must be true or false",
    "int_type": "must be a whole number",
    "float_type": "must be a number",
    "finite_number": "must be a finite number",
    "string_type": "must be text in quotes",
    "list_type": "must be a list",
    "dict_type": "must be a table",
    "dataclass_type": "must be a table",
    "greater_than_equal": "must be {ge:g} or more",
    "value_error": "{error}",
}
adapter = cache(TypeAdapter)


class Invalid(Exception):
    """A mistake in a file or a call. The message is all that the user needs."""


@dataclass(frozen=True)
class Closed:
    """A table that a user writes, in which an unknown key is a mistake."""

    @model_validator(mode="before")
    @classmethod
    def refuse_unknown_keys(cls, table: Any) -> Any:
        allowed = [each.name for each in fields(cls)]
        if isinstance(table, dict) and (unknown := [key for key in table if key not in allowed]):
            raise ValueError(f"{unknown[0]}: unknown key; allowed: {', '.join(allowed)}")
        return table


def read(path: Path, most_mib: int) -> bytes:
    with path.open("rb") as file:
        if len(content := file.read((most_mib << 20) + 1)) > most_mib << 20:
            raise Invalid(f"it has over {most_mib} MiB, so it is another kind of file")
    return content


def parse(kind: type[T], data: Any) -> T:
    """The message names the key and never its value, which may be a secret."""
    try:
        parsed: T = adapter(kind).validate_python(data)  # type: ignore[arg-type]
    except ValidationError as errors:
        first = errors.errors()[0]
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])[1:]
        wording = WORDING.get(first["type"])
        complaint = wording.format(**first.get("ctx", {})) if wording else first["msg"]
        raise Invalid(f"{key}: {complaint}" if key else complaint) from None
    return parsed
