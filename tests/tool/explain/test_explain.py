"""Logs as they are really saved, files that are no logs, and what the command prints."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import random
import re
import tracemalloc

import pytest

from tool.explain.logs import HEALTHY, crash, explain, found
from vllm_gfx.explain import lines
from vllm_gfx.explain.diagnose import LOG_WITHIN, diagnose


def each_line(change):
    return lambda log: "".join(change(line) + "\n" for line in log.removesuffix("\n").split("\n")).encode()


def prefixed(prefix):
    return each_line(lambda line: prefix + line)


def coloured(line, escape="\x1b"):
    return re.sub("INFO|WARNING|ERROR", lambda level: f"{escape}[1;32m{level[0]}{escape}[0m", line)


SAVED_AS = {
    "crlf": lambda log: log.replace("\n", "\r\n").encode(),
    "bom": lambda log: codecs.BOM_UTF8 + log.encode(),
    "utf-16": lambda log: log.encode("utf-16"),
    "colour": lambda log: log.replace(" ", "\x1b[0m \x1b[1;31m").encode(),
    "stray bytes": lambda log: (
        b"\xff\xc3\0" + log.encode().replace(b"device", b"dev\0\x07ice").replace(b"]", b"]\xfe")
    ),
    "progress bar": prefixed("Loading:  50%|█████     |\r"),
    "worker": prefixed("\x1b[36m(RayWorkerWrapper pid=9, ip=127.0.0.1)\x1b[0m [rank1]: "),
    "journal": prefixed("Jan 01 00:00:00 host vllm[12]: "),
    "compose": prefixed("vllm-1  | 2026-01-01T00:00:00.000Z "),
    "kubernetes": prefixed("2026-01-01T00:00:00.000Z stderr F "),
    "a wrapper's INFO": prefixed("2026-01-01 00:00:00 - supervisor - INFO - "),
    "a wrapper's ERROR": prefixed("ERROR [stderr] "),
    "a long prefix": prefixed("pod=" + "a" * 400 + " "),
    "rsyslog": each_line(lambda line: coloured(line, "#033")),
    "cat -v": each_line(lambda line: coloured(line, "^[")),
    "pasted": each_line(lambda line: "> " + coloured(line, "")),
    "docker json": each_line(lambda line: json.dumps({"log": coloured(line) + "\r\n", "stream": "stderr"})),
    "journal json": each_line(lambda line: json.dumps({"_CMDLINE": "KeyError: 1", "MESSAGE": line})),
    "journal bytes": each_line(lambda line: json.dumps({"MESSAGE": list(coloured(line).encode())})),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_log_as_it_is_really_saved(save):
    assert found(save(crash("RuntimeError: invalid device function"))) == [("no-code-for-gpu", 6)]
    assert found(save(crash("KeyError: 'a'"))) == [("unknown", 6)]
    assert found(save(crash("KeyError: 'a'") + HEALTHY)) == []


def test_a_json_logger_keeps_its_levels():
    records = [("WARNING", "ImportError: optional"), ("ERROR", "It failed.\nKeyError: 1")]
    log = "\n".join(json.dumps({"levelname": level, "message": message}) for level, message in records)
    assert found(log) == [("unknown", 2)]


def test_where_a_long_line_is_cut_changes_nothing(monkeypatch):
    monkeypatch.setattr(lines, "LINE_CHARACTERS", 60)
    chance = random.Random(0)
    for _ in range(200):
        before = "".join(chance.choices(["x", "\n", "\r\n"], [200, 1, 1], k=chance.randrange(600)))
        log = f"{before}invalid \x1b[31mdevice function{'y' * chance.randrange(300)}"
        assert found(log) == [("no-code-for-gpu", before.count("\n") + 1)]


@pytest.mark.parametrize("filler", [b"x", b"x" * 999 + b"\n", b"\0"], ids=["one line", "many lines", "zeros"])
def test_memory_is_bounded(tmp_path, filler):
    path = tmp_path / "log"
    path.write_bytes(filler * (8_000_000 // len(filler)) + b" No HIP GPUs are available " + b"y" * 100_000)
    tracemalloc.start()
    with path.open("rb") as log:
        [finding] = diagnose(log).findings
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000
    assert "No HIP GPUs are available" in finding.message
    assert len(finding.message) < 600


@pytest.mark.parametrize(
    "form",
    [
        "--api-key {}",
        "--api_key first {} --port 1",
        "--api-key={}",
        "['--api-key', '{}']",
        "'api_key': ['first', '{}']",
        '"hf_token": "{}"',
        "HF_TOKEN={}",
        "AWS_SECRET_ACCESS_KEY={}",
        "Authorization: Bearer {}",
        "https://user:{}@example.org/model",
        "https://example.org/model?token={}",
        "hf_{}{}",
        "sk-{}",
    ],
)
def test_secrets_are_masked(form):
    log = f"ValueError: bad thing with {form.replace('{}', 'dummySecret42')}"
    for flags in ([], ["--json"]):
        output = explain(*flags, log=log).output
        assert "bad thing with" in output
        assert "dummySecret42" not in output


def test_a_quoted_line_stays_text():
    line = "ValueError: [bold]max_tokens=5[/] eos_token: 2 KeyError: 'a'"
    assert line in explain(log=f"{line}\x1b]0;title\x07\u009b").output
    for escape in ("\x1b[2J", "\x1b]52;c;YQ==\x07", "\x1bc", "\x1bP1$q", "\x9b2J", "\u202e", "\ud800"):
        for log in (f"{line}{escape}".encode(errors="replace"), json.dumps({"log": line + escape})):
            assert explain(log=log).output.replace("\n", "").isprintable()


def test_a_file_and_standard_input_give_the_same_report(tmp_path):
    log = crash("RuntimeError: Attempting to use hipBLASLt on a unsupported architecture!")
    (tmp_path / "a log").write_text(log)
    results = [explain(str(tmp_path / "a log"), "--json"), explain("-", "--json", log=log)]
    assert [result.exit_code for result in results] == [1, 1]
    assert results[0].output == results[1].output
    [finding] = json.loads(results[0].output)["findings"]
    assert "TORCH_BLAS_PREFER_HIPBLASLT=0" in finding["fix"]
    assert all(finding[key] in explain(log=log).output for key in ("message", "cause", "fix"))


@pytest.mark.parametrize(
    "content",
    [
        *(
            pack(HEALTHY.encode())
            for pack in (gzip.compress, lzma.compress, lambda log: bz2.compress(log, 5))
        ),
        random.Random(0).randbytes(300_000),
        b"GGUF" + b"".join(b"\5\0\0\0\0\0\0\0" + word for word in [b"ERROR", b" INFO ", b"KeyError: a"] * 9),
        b'{\n  "model_type": "llama"\n}\n',
        b"-- No entries --\n",
    ],
    ids=["gzip", "xz", "bzip2", "weights", "vocabulary", "config", "empty journal"],
)
def test_a_file_with_no_line_of_a_log_is_refused(content):
    result = explain("--json", log=content)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "not a log" in result.stderr


def test_a_huge_file_of_the_wrong_kind_is_not_read_to_its_end():
    class Zeros(io.RawIOBase):
        given = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            self.given += len(buffer)
            assert self.given < 2 * LOG_WITHIN
            buffer[:] = bytes(len(buffer))
            return len(buffer)

    assert not diagnose(io.BufferedReader(Zeros())).is_log


def test_what_cannot_be_read_is_a_wrong_call(tmp_path):
    for name, message in [("missing", "No such file"), (".", "Is a directory")]:
        result = explain(str(tmp_path / name))
        assert result.exit_code == 2
        assert message in result.output
