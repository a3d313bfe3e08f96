"""Printing that cannot end the check, as a closed pager or a lost connection otherwise would."""

import os
from typing import TextIO

from vllm_gfx import redaction


def show(text: str, stream: TextIO, end: str = "\n") -> None:
    shown = redaction.printable(text).encode(stream.encoding, "replace").decode(stream.encoding)
    try:
        print(shown, end=end, file=stream, flush=True)
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
