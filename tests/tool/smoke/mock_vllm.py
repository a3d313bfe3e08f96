"""A mock of `vllm serve`, with one chosen fault. As a program it takes that from $MOCK_FAULT."""

import argparse
import base64
import io
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CAPITALS = {"France": "Paris", "Japan": "Tokyo"}
LOG_OF_A_CRASH = """\
(EngineCore pid=7) ERROR 01-01 00:00:00 [core.py:1] EngineCore failed to start.
(EngineCore pid=7) ERROR 01-01 00:00:00 [core.py:1] RuntimeError: HIP error: invalid device function
RuntimeError: Engine core initialization failed. See root cause above."""


def crash():
    print(LOG_OF_A_CRASH, flush=True)
    os._exit(1)


def right_answer(prompt):
    if isinstance(prompt, list):
        from PIL import Image

        image = Image.open(io.BytesIO(base64.b64decode(prompt[0]["image_url"]["url"].partition(",")[2])))
        return {(255, 0, 0): "Red", (0, 0, 255): "Blue"}[image.getpixel((100, 100))]
    if "1 + 1" in prompt:
        return "1 + 1 = 2"
    if dog := re.search(r"named (\w+)", prompt):
        return f"The dog is **{dog[1]}**."
    return next((f"It is {city}." for land, city in CAPITALS.items() if land in prompt), "The sea is wide.")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def authorised(self):
        given = self.headers["Authorization"]
        vars(self.server).setdefault("keys_seen", set()).add(given)
        if self.server.key and given != f"Bearer {self.server.key}":
            return self.send({"error": f"{given} is wrong"}, 401)
        return True

    def do_GET(self):
        if self.path != "/v1/models":
            self.send("no such page", 404)
        elif self.server.fault == "web-page":
            self.send("<html>")
        elif self.authorised():
            mock = json.loads(os.environ.get("MOCK_FIGURES", "{}"))
            context = {} if self.server.fault == "no-context" else {"max_model_len": 40960}
            model = {"id": self.server.name, "root": "mock/model", **context}
            self.send({"data": [model], "figures": mock})

    def text(self, request):
        fault, prompt = self.server.fault, request["messages"][-1]["content"]
        if fault != "mistral" and request["chat_template_kwargs"]["enable_thinking"] is not False:
            return "<think>"
        text = right_answer(prompt)
        if fault == "crossed" and "Rocky" in prompt:
            return right_answer("named Daisy")
        if fault == "leaking" and "Rocky" in prompt:
            return f"{text} And Daisy."
        if fault in ("stream-differs", "tie") and request["stream"]:
            return text.replace("The", "Her")
        if fault == "blind" and isinstance(prompt, list):
            return "Red"
        if fault == "innumerate":
            return "1 + 1 = 12"
        if fault == "right-then-stuck" and "France" in prompt:
            return text + "!" * 20
        if fault == "stutter" and "sea" in prompt:
            return "The" + " sea" * 20
        return {"wrong": text.replace("Paris", "Lyon"), "exclaims": "!" * 48, "empty": ""}.get(fault, text)

    def logprob(self, token):
        fault = self.server.fault
        value = {"nan": float("nan"), "null": None, "minus-infinity": -9999.0, "positive": 2.0}.get(
            fault, -0.7
        )
        rival = {"tie": -0.8, "not-greedy": -0.1}.get(fault, -6.0)
        top = {"The": rival, "Her": rival, token: value}
        alternatives = [{"token": text, "logprob": logprob} for text, logprob in top.items()]
        return {"token": token, "logprob": value, "top_logprobs": alternatives}

    def complete(self, request):
        """A stream of as many tokens as were asked for."""
        self.server.prompts.append(request["prompt"])
        fault = self.server.fault
        count = 1 if fault == "stops-early" else request["max_tokens"]
        usage = {"prompt_tokens": len(request["prompt"].split()), "completion_tokens": count}
        last = {"choices": [], "usage": None if fault == "no-usage" else usage}
        self.send("")
        for event in [*[json.dumps({"choices": [{"text": " a"}]})] * count, json.dumps(last), "[DONE]"]:
            self.wfile.write(f"data: {event}\r\n\r\n".encode())
            time.sleep(0.005)

    def call_tool(self, name):
        if self.server.fault == "tools-silent" and name != "get_weather":
            return self.send("no such tool", 400)
        if self.server.fault in ("tools-silent", "tools-optional"):
            return self.send({"choices": [{"message": {"content": "I cannot."}}]})
        city = {"tools": "Paris", "tools-off-schema": "Lyon"}.get(self.server.fault)
        if self.server.fault == "tools-unparsed":
            return self.send({"choices": [{"message": {"content": "<tool_call>get_weather"}}]})
        if not city:
            return self.send("tool_choice requires --tool-call-parser to be set", 400)
        call = {"function": {"name": "get_weather", "arguments": json.dumps({"city": city})}}
        self.send({"choices": [{"message": {"content": None, "tool_calls": [call]}}]})

    def do_POST(self):
        body, fault = self.rfile.read(int(self.headers["Content-Length"])), self.server.fault
        if not self.authorised():
            return
        request = json.loads(body)
        if self.path == "/v1/completions":
            return self.complete(request)
        if "tools" in request:
            return self.call_tool(request["tool_choice"]["function"]["name"])
        if fault == "dies-mid-request" and request["max_tokens"] > 1:
            crash()
        if fault == "hangs" and request["max_tokens"] > 1:
            print("hanging", file=sys.stderr)
            self.server.closing.wait()
            return
        if fault == "echoes-key":
            return self.send(f"I dislike {self.server.key} \x1b[2J", 500)
        if fault == "mistral" and "chat_template_kwargs" in request:
            return self.send("chat_template is not supported for Mistral tokenizers.", 400)
        if fault == "one-at-a-time":
            if not self.server.busy.acquire(blocking=False):
                return self.send("busy", 503)
            time.sleep(0.15)
            self.server.busy.release()
        tokens = re.findall(r"\s*\S+", self.text(request))

        def choices(key, tokens):
            wanted = request.get("logprobs") and fault != "no-logprobs"
            logprobs = {"content": [self.logprob(token) for token in tokens]} if wanted else None
            return {"choices": [{key: {"content": "".join(tokens)}, "logprobs": logprobs}]}

        if not request["stream"]:
            return self.send(choices("message", tokens))
        chunks = [choices("delta", [token]) for token in tokens]
        if fault == "stream-drops-text":
            chunks[1]["choices"][0]["delta"] = {}
        if fault == "stream-error":
            chunks.append({"error": {"message": "the engine is dead"}})
        events = [*map(json.dumps, chunks), *([] if fault in ("stream-cut", "trickles") else ["[DONE]"])]
        self.send("".join(f"data: {event}\n\n" for event in events))
        while fault == "trickles" and not self.server.closing.wait(0.05):
            self.wfile.write(b": still here\n\n")


class Server(ThreadingHTTPServer):
    request_queue_size = 32

    def __init__(self, fault, port=0, name="mock", key=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.fault, self.name, self.key = fault, name, key
        self.prompts = []
        self.closing, self.busy = threading.Event(), threading.Lock()

    def handle_error(self, *_):
        """A client that gives up is part of the tests."""


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--port", "--served-model-name", "--api-key"):
        parser.add_argument(flag)
    flags, fault = parser.parse_known_args()[0], os.environ["MOCK_FAULT"]
    # Like a stuck worker: in a session of its own, and deaf to SIGTERM.
    deaf = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(120)"
    worker = subprocess.Popen([sys.executable, "-Sc", deaf], start_new_session=fault != "never-ready")
    record = {"argv": sys.argv[1:], "pids": [os.getppid(), os.getpid(), worker.pid]}
    Path(os.environ["MOCK_RECORD"]).write_text(json.dumps(record))
    if fault == "dies-at-start":
        crash()
    if fault == "killed":
        print("Loading weights", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "bad-flag":
        parser.error("unrecognized arguments: --no-such-flag")
    if fault == "never-ready":
        print("hanging", file=sys.stderr)
        time.sleep(120)
    print(os.environ.get("MOCK_LOG", ""), flush=True)
    name = "another-model" if fault == "impostor" else flags.served_model_name
    Server(fault, int(flags.port), name, flags.api_key).serve_forever()


if __name__ == "__main__":
    main()
