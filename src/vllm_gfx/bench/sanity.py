"""Questions that a server must get right before its speed is worth measuring."""

import base64
import io
import re

from PIL import Image

from vllm_gfx.smoke.checks import expect, refuse_runs
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.transport import Failure

ONE_PLUS_ONE = ["What is 3 + 4?", "3 + 4 = 7", "What is 1 + 1?"]
COLOURS = ("red", "blue")
"""Two, so that a model that sees nothing cannot pass by guessing."""
SIDE = 224


def png(colour: str) -> bytes:
    Image.new("RGB", (SIDE, SIDE), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


async def check(client: Client, vision: bool) -> None:
    reply = await client.ask(ONE_PLUS_ONE)
    if not re.search(r"(?<![\w.])(2|[Tt]wo)\b", reply.text):
        raise Failure(f"1 + 1 is not {reply.text!r}")
    refuse_runs(reply.text)
    for colour in COLOURS if vision else ():
        url = f"data:image/png;base64,{base64.b64encode(png(colour)).decode()}"
        image = {"type": "image_url", "image_url": {"url": url}}
        question = {"type": "text", "text": "What color is this image? Answer in one word."}
        expect(await client.ask([[image, question]]), colour)
