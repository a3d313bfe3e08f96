"""GGUF files from llama.cpp's own converter and quantiser, and llama.cpp's log-probabilities for them."""

import base64
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import snapshot_download

from dev.setup import llama_cpp
from dev.setup.workspace import ROOT, Failure, run
from dev.whole_model.comparison import Errors
from vllm_gfx.launch import gguf, repository, request
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.gguf_files import Refused
from vllm_gfx.launch.plan import Plan

LIKELIEST, START_SECONDS = 20, 120


def convert(*jobs: Sequence[object]) -> None:
    """Each job is the converter's arguments."""
    run(sys.executable, "-m", "dev.whole_model.convert", json.dumps(jobs, default=str), cwd=ROOT)


def quantise(source: Path, out: Path, mix: str, *options: str) -> Path:
    run(llama_cpp.program("quantize"), *options, source, out, mix, "1", cwd=llama_cpp.backends())
    return out


def file_of(model: str, folder: Path, mix: str) -> Path:
    """A model's file, in a folder by itself. `model` is a name on the Hub or a folder."""
    small = ["*.json", "*.txt", "*.jinja", "*.model", "model*.safetensors"]
    original = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=small)
    convert([Path(original).absolute(), "--outtype", "bf16", "--outfile", whole := folder / "whole.gguf"])
    (folder / mix).mkdir()
    return quantise(whole, folder / mix / "model.gguf", mix)


def unpacked(file: Path, cache: Path, *flags: str) -> Path:
    """The folder that the launcher gives vLLM in the file's place."""
    environ = {"XDG_CACHE_HOME": str(cache)}
    asked = request.parse([str(file), *flags], environ)
    try:
        made = gguf.with_folder(Plan(Build(()), asked), repository.finder(asked, environ), environ)
    except Refused as refusal:
        raise Failure(refusal.finding.message) from None
    return Path(str(made.request.folder))


@dataclass(frozen=True)
class Answer:
    """A greedy continuation, with the likeliest tokens and their log-probabilities at each step."""

    prompt: list[int] | str
    tokens: list[int]
    likeliest: list[list[tuple[int, float]]]

    def differences(self, result: Any) -> Iterator[float]:
        """From a vLLM RequestOutput that has every token's, up to the step at which the two choose differently."""
        [own] = result.outputs
        for token, theirs, chosen, ours in zip(
            self.tokens, self.likeliest, own.token_ids, own.logprobs, strict=False
        ):
            found = (abs(ours[each].logprob - value) if each in ours else math.inf for each, value in theirs)
            yield from (math.inf if math.isnan(each) else each for each in found)
            if token != chosen:
                return


def compare(answers: Iterable[Answer], results: Iterable[Any]) -> Errors:
    found = [
        each for answer, result in zip(answers, results, strict=True) for each in answer.differences(result)
    ]
    return Errors(len(found), 0, statistics.median(found), max(found))


@dataclass(frozen=True)
class Server:
    client: httpx.Client

    def ask(self, path: str, **body: object) -> Any:
        return self.client.post(path, json=body).raise_for_status().json()

    def tokens(self, text: str) -> list[int]:
        return list(self.ask("/tokenize", content=text, add_special=True)["tokens"])

    def answer(self, prompt: list[int] | str, count: int, image: Path | None = None) -> Answer:
        """In a prompt with an image, {} stands for it."""
        sent: object = prompt
        if image:
            text = str(prompt).format(self.client.get("/props").json()["media_marker"])
            sent = {"prompt_string": text, "multimodal_data": [base64.b64encode(image.read_bytes()).decode()]}
        options = {"n_predict": count, "n_probs": LIKELIEST, "temperature": 0, "cache_prompt": False}
        given = self.ask("/completion", prompt=sent, **options)
        if len(steps := given.get("completion_probabilities", ())) != given["tokens_predicted"]:
            raise Failure("llama-server leaves out the tokens that are only a part of a character")
        likeliest = [[(each["id"], each["logprob"]) for each in step["top_logprobs"]] for step in steps]
        return Answer(prompt, [step["id"] for step in steps], likeliest)


@contextmanager
def serving(file: Path, mmproj: Path | None = None) -> Iterator[Server]:
    """llama-server, on a socket in a folder of our own."""
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w+") as log:
        socket = f"{scratch}/llama.sock"
        flags = ["-t", "1", "-c", "2048", "-np", "1", "--no-warmup", "--offline", "--chat-template", "chatml"]
        flags += ["--mmproj", str(mmproj)] if mmproj else []
        command = [str(llama_cpp.program("server")), "-m", str(file), "--host", socket, *flags]
        client = httpx.Client(
            transport=httpx.HTTPTransport(uds=socket), base_url="http://localhost", timeout=600
        )
        with client, subprocess.Popen(command, stdout=log, stderr=log, cwd=llama_cpp.backends()) as process:
            try:
                deadline = time.monotonic() + START_SECONDS
                while process.poll() is None and time.monotonic() < deadline:
                    with suppress(httpx.TransportError):
                        if client.get("/health").is_success:
                            break
                    time.sleep(0.05)
                yield Server(client)
            except httpx.HTTPError as error:
                raise Failure(
                    f"llama-server failed ({error}):\n{Path(log.name).read_text()[-3000:]}"
                ) from error
            finally:
                process.kill()


def judge(file: Path, text: str, result: Any) -> Errors:
    """A vLLM RequestOutput for this text must have llama.cpp's tokens, in the prompt and in the answer."""
    with serving(file) as server:
        theirs = server.answer(server.tokens(text), len(result.outputs[0].token_ids))
    ours = list(result.prompt_token_ids), list(result.outputs[0].token_ids)
    if ours != (theirs.prompt, theirs.tokens):
        raise Failure(
            f"the prompt's and the answer's tokens are {ours}, and llama.cpp's {theirs.prompt, theirs.tokens}"
        )
    return compare([theirs], [result])
