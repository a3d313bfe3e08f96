"""scripts/serve with sound and with images. spoken.wav was synthesised with espeak-ng."""

import base64
import io
from pathlib import Path

import openai
import pytest
from PIL import Image

pytestmark = pytest.mark.slow


def test_whisper_transcribes_a_wav(serve):
    with (
        serve("openai/whisper-tiny", "--dtype", "float32", small=()) as (url, _),
        openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client,
    ):
        wav = Path(__file__).with_name("spoken.wav")
        heard = client.audio.transcriptions.create(model="openai/whisper-tiny", file=wav, language="en")
    assert "thank you very much" in heard.text.lower()


def test_a_vision_model_sees_an_image(serve):
    model, image = "HuggingFaceTB/SmolVLM-256M-Instruct", io.BytesIO()
    Image.new("RGB", (64, 64), "red").save(image, "PNG")
    picture = {"url": f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"}
    content = [{"type": "image_url", "image_url": picture}, {"type": "text", "text": "What colour is this?"}]
    flags = ["--dtype", "float32", "--mm-processor-kwargs", '{"do_image_splitting": false}']
    with serve(model, *flags) as (url, _), openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        messages = [{"role": "user", "content": content}]
        reply = client.chat.completions.create(model=model, messages=messages, temperature=0, max_tokens=12)
    assert "red" in reply.choices[0].message.content.lower()
