"""Turns parsed TOML or JSON into dataclasses, and says where it does not fit."""

import math
from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")
KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    list: "a list",
    dict: "a table",
}


class Invalid(Exception):
    """A mistake in a file or a call. The message is all that the user needs."""


def convert(kind: Any, value: Any, key: str, strict: bool) -> Any:
    if kind is Any or (value is None and NoneType in get_args(kind)):
        return value
    if isinstance(kind, UnionType):
        kind = get_args(kind)[0]
    if isinstance(kind, type) and is_dataclass(kind):
        return parse(kind, value, key, strict=strict)
    plain = get_origin(kind) or kind
    if type(value) is not plain and (plain, type(value)) != (float, int):
        raise Invalid(f"{key}: must be {KINDS[plain]}, not {value!r}")
    if plain is list:
        return [convert(get_args(kind)[0], each, f"{key}[{at}]", strict) for at, each in enumerate(value)]
    if plain is dict:
        return {
            name: convert(get_args(kind)[1], each, f"{key}.{name}", strict) for name, each in value.items()
        }
    if isinstance(value, float) and not math.isfinite(value):
        raise Invalid(f"{key}: must be a finite number, not {value}")
    return value


def parse(cls: type[T], table: Any, key: str = "", *, strict: bool) -> T:
    """`strict` refuses unknown keys. A field's metadata may give its `min`."""
    assert is_dataclass(cls)
    prefix, kinds, values = f"{key}." if key else "", get_type_hints(cls), {}
    unknown = [name for name in convert(dict[str, Any], table, key, strict) if name not in kinds]
    if strict and unknown:
        raise Invalid(f"{prefix}{unknown[0]}: unknown key; allowed: {', '.join(kinds)}")
    for each in fields(cls):
        name, least = prefix + each.name, each.metadata.get("min")
        if each.name in table:
            value = values[each.name] = convert(kinds[each.name], table[each.name], name, strict)
            if least is not None and value is not None and value < least:
                raise Invalid(f"{name}: must be {least} or more, not {value}")
        elif each.default is MISSING and each.default_factory is MISSING:
            raise Invalid(f"{name}: is needed")
    return cls(**values)
