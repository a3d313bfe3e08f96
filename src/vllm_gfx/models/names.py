"""Finds a family by a name that someone typed, such as "gemma 4" or "Qwen/Qwen3-32B-AWQ"."""

import re

from vllm_gfx import models

SIZE = re.compile(r"e?[\d.]+[bm]")
ACTIVE_SIZE = re.compile(r"a[\d.]+b")
"""As in Qwen3-30B-A3B. It marks a mixture of experts, which may be a family of its own."""
PACKAGING = re.compile(
    r"meta|nvidia|base|chat|instruct|it|thinking|hf|\d{4}|v0\.\d"
    r"|awq|gptq|gguf|qat|dynamic|quantized|autoround|\d+bit|(int|bf|fp|mxfp|nvfp)\d+|w\d+a\d+|i?q\d(_\w+)*"
)
"""Words that say who published a model, or how it was tuned or stored. None changes its architecture."""


def words(name: str) -> list[str]:
    """Qwen3.5-35B-A3B-AWQ gives qwen, 3.5 and moe."""
    found = []
    for word in re.findall(r"i?q\d(?:_\w+)+|[a-z\d]+(?:\.\d[a-z\d]*)*", name.lower()):
        if ACTIVE_SIZE.fullmatch(word):
            found.append("moe")
        elif not (SIZE.fullmatch(word) or PACKAGING.fullmatch(word)):
            found += re.findall(r"^[a-z]+|\d.*", word)
    return found


def search(name: str) -> dict[str, models.Family]:
    """The family with this name, or for one word such as Gemma, all whose names start with it.

    Any word that we do not know rules a family out: Qwen3-Next is not Qwen3, nor Gemma 3n Gemma 3.
    """
    table, typed = models.table(), name.rstrip("/").rpartition("/")[2].lower()
    if not name:
        return table
    if exact := {key: each for key, each in table.items() if typed in (key, *each.model_types)}:
        return exact
    wanted = words(typed)
    names = {key: [*map(words, (each.name, *each.other_names, *each.models))] for key, each in table.items()}
    keys = [key for key in table if wanted in names[key]]
    if not keys and typed.isalpha() and wanted:
        keys = [key for key in table if any(each[: len(wanted)] == wanted for each in names[key])]
    return {key: table[key] for key in keys}
