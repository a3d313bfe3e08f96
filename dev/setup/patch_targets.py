"""The targets that a patch is for. series.toml describes the form, and nix/lib/isFor.nix reads it for the flake."""

import json
from collections.abc import Iterator

from vllm_gfx_hardware import targets


class Mistake(ValueError):
    """Its text follows the words "the patch NAME"."""


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def by_name(name: str) -> tuple[str, ...]:
    if name != "gpu" and name not in targets.table():
        raise Mistake(
            f"has the unknown target {name}; valid targets: gpu, {', '.join(sorted(targets.table()))}"
        )
    return targets.gpu_targets() if name == "gpu" else (name,)


def by_fact(fact: str, value: object) -> Iterator[str]:
    if fact not in targets.stated_facts():
        raise Mistake(
            f"has the unknown fact {fact}; valid facts: {', '.join(sorted(targets.stated_facts()))}"
        )
    # As JSON, so that 1 is not true.
    stated = {name: json.dumps(getattr(targets.table()[name], fact)) for name in targets.gpu_targets()}
    if (wanted := json.dumps(value, default=str)) not in stated.values():
        values = ", ".join(sorted(set(stated.values())))
        raise Mistake(f"asks for {fact} = {wanted}, which no target has; valid values: {values}")
    return (name for name, has in stated.items() if has == wanted)


def by_item(item: object) -> set[str]:
    if isinstance(item, str):
        return {target for name in targets.words(item) for target in by_name(name)}
    if not (isinstance(item, dict) and item):
        raise Mistake("needs `targets`, a list of names and of tables of facts")
    each = [{name for value in as_list(item[fact]) for name in by_fact(fact, value)} for fact in sorted(item)]
    return set.intersection(*each)


def resolve(wanted: object) -> tuple[str, ...]:
    """In the order of the table of targets."""
    each = [by_item(item) for item in as_list(wanted)]
    if not (each and all(each)):
        raise Mistake("has `targets` with an item that fits no target, or with no item")
    return tuple(name for name in targets.table() if any(name in names for names in each))
