"""scripts/serve with a model that reads images."""

import base64
import io

import openai
import pytest
from PIL import Image

pytestmark = pytest.mark.slow


def test_a_vision_model_sees_an_image(serve):
    model, image = "HuggingFaceTB/SmolVLM-256M-Instruct", io.BytesIO()
    Image.new("RGB", (64, 64), "red").save(image, "PNG")
    link = {"url": f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"}
    content = [{"type": "image_url", "image_url": link}, {"type": "text", "text": "What colour is this?"}]
    flags = ["--dtype", "float32", "--mm-processor-kwargs", '{"do_image_splitting": false}']
    with serve(model, *flags) as (url, _), openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        messages = [{"role": "user", "content": content}]
        reply = client.chat.completions.create(model=model, messages=messages, temperature=0, max_tokens=12)
    assert "red" in reply.choices[0].message.content.lower()
