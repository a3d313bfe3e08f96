"""The one redactor. Every secret, name and address here is fake, and none is ever contacted."""

import platform
import subprocess
import sys

import pytest

from vllm_gfx import redaction

SECRET = "dummySecret42"


@pytest.mark.parametrize(
    "form",
    [
        "https://me:{}@example.org/v1",
        "https://{}@example.org/v1",
        "https://me:made@{}@example.org/v1",
        "https://me:{}/+x@example.org/v1",
        "https://me:a#b?c'{}@example.org/v1",
        "redis://:{}@example.org:6379",
        "https_proxy=me:{}@proxy.example:3128",
        "https://example.org/?anything={}",
        "https://example.org/m?a=1&X-Amz-Signature={}",
        "Authorization: Bearer {}",
        "authorization: Token {}",
        "Proxy-Authorization: Basic {}",
        "-H 'Authorization: Digest user=me, response={}'",
        "{'Authorization': 'Negotiate {}'}",
        "[(b'authorization', b'{}')]",
        "[(b'x-api-key', b'{}')]",
        "X-Api-Key: {}",
        "Cookie: a=1; session={}",
        "OTEL_EXPORTER_OTLP_HEADERS=a=1,api-key={}",
        "--api-key first {}",
        "--api_key={}",
        "['--api-key', '{}']",
        "--model-loader-extra-config.s3_secret_access_key {}",
        "'api_key': ['first', '{}']",
        '"password": "a \\" {}"',
        '{\\"hf_token\\": \\"{}\\"}',
        "RAY_AUTH_TOKEN={}",
        "HF_TOKEN_2={}",
        "DB_PASS='a {}'",
        "api_key=\x1b[31m{}",
        "hf_{}{}",
    ],
)
def test_a_secret_is_hidden_in_text_in_data_and_in_a_command(form):
    line = form.replace("{}", SECRET)
    assert SECRET not in (shown := redaction.text(f"before {line}\nafter"))
    assert shown.startswith("before ") and shown.endswith("\nafter") and "***" in shown
    assert SECRET not in str(redaction.data({"a": [{"b": line}]}))
    assert SECRET not in str(list(redaction.command(["--chat-template", f"a {line}"])))


@pytest.mark.parametrize(
    "line",
    [
        "max_tokens=5 eos_token: 2 KeyError: 'a' key: b",
        "http://127.0.0.1:8000/v1/@me and https://example.org/a@b",
        "git@example.org:me/a.git PWD=/a --max-num-batched-tokens 8",
        "image@sha256:0123 at 12:30:01",
    ],
)
def test_other_text_stays(line):
    assert redaction.text(line) == line


def test_a_secret_that_we_hold_is_hidden_wherever_it_stands(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", f"{SECRET}\n")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert redaction.text(f"1 dislikes {SECRET} and pw", "pw", None) == "1 dislikes *** and ***"


def test_a_name_alone_marks_a_secret_in_data():
    names = ["X-Auth", "apiKey", "aws_access_key_id", "client_secret_2", "Cookie", "DB_PWD", "passphrase"]
    assert redaction.data(dict.fromkeys(names, "x")) == dict.fromkeys(names, "***")
    plain = {"max_tokens": 1, "tokenizer": "a", "PWD": "/a", 3: None}
    assert redaction.data(plain) == plain


def test_an_argumentinal_gets_nothing_to_obey():
    assert redaction.text("a\x1b[2Jb\x1b]0;title\x07c\x1bc\rd\x9b1me\r\n\tf") == "abc c de\n\tf"


@pytest.fixture
def ada(monkeypatch):
    for name, value in {"HOME": "/srv/people/lovelace", "LOGNAME": "ada", "USER": "ada"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(platform, "node", lambda: "attic")


@pytest.mark.parametrize(
    ("line", "shared"),
    [
        ("/tmp/torchinductor_ada/a.py", "/tmp/torchinductor_USER/a.py"),
        ("/tmp/pytest-of-ad... /home/other/a", "/tmp/pytest-of-USER /home/USER/a"),
        ("/srv/people/lovelace/a /scratch/lovelace-2 Ada_cache", "~/a /scratch/USER-2 USER_cache"),
        ("ada@attic.lab.example attic:12:34 [0] NCCL", "USER@HOST HOST:12:34 [0] NCCL"),
        ("tcp://192.0.2.7:1 [2001:db8::7]:2 fe80::1%eth0", "tcp://ADDRESS:1 [ADDRESS]:2 ADDRESS%eth0"),
        ("::ffff:192.0.2.7 on 02:00:5e:10:00:01.", "::ffff:ADDRESS on ADDRESS."),
        ("http://a:b@mirror.example/x Pool(host='proxy.example')", "http://***@HOST/x Pool(host='HOST')"),
    ],
)
def test_a_shared_report_names_nobody(ada, line, shared):
    assert redaction.anonymous(line) == shared


def test_a_shared_report_keeps_what_helps(ada):
    line = (
        "adapter c10::Error x[::2] 0000:03:00.0 flydsl 0.3.4.1 5.15.153.1-microsoft 12:30:01 "
        "http://127.0.0.1:8000 http://localhost https://docs.vllm.ai/a file:///a a//b"
    )
    assert redaction.anonymous(line) == line


def test_the_set_up_can_import_it():
    subprocess.run([sys.executable, "-S", "-c", "import vllm_gfx.redaction"], check=True)
