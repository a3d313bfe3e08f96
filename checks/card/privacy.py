"""Keeps secrets and the user's identity out of a report that is meant for sharing."""

import re
from collections.abc import Mapping
from typing import Any

from vllm_gfx.explain.quote import mask

SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|KEY|APIKEY|PASSW(OR)?D|CREDENTIALS?|PROXY)(_|$)", re.IGNORECASE)
SERIAL_NUMBER = re.compile(r"(?<=\bGPU-)[0-9a-f]{4,}\b", re.IGNORECASE)
# Only our own words stand under these keys, and a user called "test" must not blank them.
OUR_WORDS = {"test", "outcome", "verdict", "status", "severity", "id", "path", "case", "target"}


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """The checks use no network, so they need none of these, and what they never see they cannot print."""
    return {name: value for name, value in environment.items() if not SECRET_NAME.search(name)}


def scrub(value: Any, stand_ins: Mapping[str, str]) -> Any:
    """A copy of JSON-like data, with secrets masked and each key of `stand_ins` replaced by its value."""
    if isinstance(value, dict):
        return {key: each if key in OUR_WORDS else scrub(each, stand_ins) for key, each in value.items()}
    if isinstance(value, list):
        return [scrub(each, stand_ins) for each in value]
    if not isinstance(value, str):
        return value
    for private, stand_in in stand_ins.items():
        if private.strip("/"):
            value = re.sub(rf"(?<![\w-]){re.escape(private)}(?![\w-])", stand_in, value)
    return "\n".join(SERIAL_NUMBER.sub("***", mask(line)) for line in value.splitlines())
