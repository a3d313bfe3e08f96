"""Questions that a server must get right before its speed is worth measuring."""

import base64
import re
import struct
import zlib

from vllm_gfx.smoke.checks import expect, refuse_runs
from vllm_gfx.smoke.client import Client, Failure

ONE_PLUS_ONE = ["What is 3 + 4?", "3 + 4 = 7", "What is 1 + 1?"]
COLOURS = {"red": b"\xff\0\0", "blue": b"\0\0\xff"}
"""Two, so that a model that sees nothing cannot pass by guessing."""
SIDE = 224


def png(pixel: bytes) -> bytes:
    """A square of one RGB colour."""
    chunks = [
        b"IHDR" + struct.pack(">2I5B", SIDE, SIDE, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress((b"\0" + pixel * SIDE) * SIDE),
        b"IEND",
    ]
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


async def check(client: Client, vision: bool) -> None:
    reply = await client.ask(ONE_PLUS_ONE)
    if not re.search(r"(?<![\w.])(2|[Tt]wo)\b", reply.text):
        raise Failure(f"1 + 1 is not {reply.text!r}")
    refuse_runs(reply.text)
    for colour, pixel in COLOURS.items() if vision else ():
        url = f"data:image/png;base64,{base64.b64encode(png(pixel)).decode()}"
        image = {"type": "image_url", "image_url": {"url": url}}
        question = {"type": "text", "text": "What color is this image? Answer in one word."}
        expect(await client.ask([[image, question]]), colour)
