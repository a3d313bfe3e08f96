"""Seeded random command lines and --config files mean to the launcher what they mean to vLLM's own parser."""

import json
import random
from pathlib import Path

import click
import yaml

from dev.setup import engine
from dev.setup.workspace import run
from vllm_gfx.launch import flags, request

SPELLINGS = [
    *(
        ["-tp", "2"],
        ["-tp=3"],
        ["-t", "6"],
        ["--tensor_parallel_size=4"],
        ["--tensor-par", "5"],
        ["-pp", "2"],
    ),
    *(["-n2"], ["-qfp8"], ["--quantization", "awq"], ["--host", "0.0.0.0"], ["--por=1234"]),
    *(["--api_key", "a", "b"], ["--device-memory-utilization", ".5"], ["--max-model-len", "-1"]),
    *(["-O3"], ["-O", "2"], ["-dph"], ["-cc.cudagraph_mode=NONE"], ["--chat-template", "-tp 9"]),
    *(["--enforce_eager"], ["--no-enable-prefix-caching"], ["--disable-prefix-caching"], ["--enable-prefix"]),
    *(["--hf-overrides", '{"a": "--port 1"}'], ["--hf_overrides.text_config.some_size", "-3"]),
    *(["--hf-overrides.list+", "a,b"], ["--hf-overrides.list", "[1]"], ["--hf-overrides.size=1.5k"]),
    *(["--hf-overrides.text_config", '{"b": 2}'], ["--hf-over.size", "2K"], ["--hf-overrides.size", "007"]),
]
NUMBERS = [
    "2",
    "'2'",
    "0x2",
    "010",
    "1_0",
    "+3",
    "1:30",
    "2.0",
    "' 4 '",
    "!!str 2",
    "[2]",
    "*two",
    "~",
    "yes",
]
SWITCHES = ["true", "false", "yes", "No", "ON", "off", "False", "'true'", "1", "~", "[]"]
VALUES = {
    "model": ["stored", "'a b'", "1.5", "[listed]"],
    "tensor-parallel-size": NUMBERS,
    "port": NUMBERS,
    "host": ["0.0.0.0", "'::'", "localhost", "~", "", "''", "None", "false", ">-\n  ::1", "10.1"],
    "quantization": ["awq", "null", "None", '"fp8"', "[]"],
    "api-key": [
        "k",
        "[c, d]",
        "\n  - c\n  - 12",
        "007",
        "1e3",
        "2026-01-01",
        "[]",
        "",
        "false",
        "{a: 1}",
        "|\n  k",
    ],
    "gpu-memory-utilization": [".5", "0.5", "5e-1", "5.0e-1", "'0.5'", "1", "0.00001"],
    "enforce-eager": SWITCHES,
    "enable-prefix-caching": SWITCHES,
    "disable-prefix-caching": SWITCHES,
    "hf-overrides": [
        "{a: 1e-05}",
        "{a: 1.0e-05, 2: no}",
        "\n  a:\n    b: [1]",
        "'{\"a\": 1}'",
        "{}",
        "{d: 2026-01-01}",
    ],
    "hf-overrides.a.b": ["3", "1k", "text", "{c: 1}", "[1]", "1e-05", "~"],
}


def random_file(rng):
    lines = ["seed: &two 2"]
    for key in rng.choices(list(VALUES), k=rng.randint(1, 3)):
        lines.append(
            f"{rng.choice([key, key.replace('-', '_'), json.dumps(key)])}: {rng.choice(VALUES[key])}"
        )
    text = "\n".join(lines) + rng.choice(["", "\n", " # A remark.\n", "\n...\n", "\n<<: {port: 7}\n"])
    if rng.random() < 0.15:
        text = json.dumps(yaml.safe_load(text), default=str)
    return (rng.choice(["", "", "\ufeff", "---\n"]) + text).replace("\n", rng.choice(["\n", "\r\n"]))


def random_lines(folder):
    rng = random.Random(0)
    yield from (["--enforce-eager", "m"], ["-tp", "2", "--model=m"])
    for number in range(1200):
        parts = rng.sample(SPELLINGS, rng.randint(0, 4))
        if number % 4:
            (path := folder / f"{number}.yaml").write_bytes(random_file(rng).encode())
            parts.insert(rng.randint(0, len(parts)), ["--config", str(path)])
        yield [*["m"][: rng.random() < 0.8], *(word for part in parts for word in part)]


def switch(asked, name):
    given = [flag.name for flag in asked.flags if flag.name in (f"--{name}", f"--no-{name}")]
    return given[-1] == f"--{name}" if given else None


def our_reading(words):
    """With the words that the engine gets."""
    try:
        asked = request.parse(words, {})
        return [*asked.words, *asked.overlooked], {
            "model": asked.model,
            "tensor_parallel_size": asked.integer("--tensor-parallel-size", 1),
            "pipeline_parallel_size": asked.integer("--pipeline-parallel-size", 1),
            "nnodes": asked.nodes,
            "quantization": asked.text("--quantization"),
            "host": asked.text("--host") or None,
            "port": asked.integer("--port", 8000),
            "api_key": list(asked.last("--api-key").values) if asked.has("--api-key") else None,
            "gpu_memory_utilization": asked.real("--gpu-memory-utilization", 0) or None,
            "hf_overrides": asked.mapping("--hf-overrides"),
            "enforce_eager": bool(switch(asked, "enforce-eager")),
            "enable_prefix_caching": switch(asked, "enable-prefix-caching"),
        }
    except click.UsageError:
        return words, None


def test_settings_are_read_as_vllm_reads_them(tmp_path):
    lines, ours = zip(*map(our_reading, random_lines(tmp_path)), strict=True)
    (tmp_path / "lines.json").write_text(json.dumps(lines))
    script = Path(__file__).with_name("read_like_vllm.py")
    theirs = json.loads(run(engine.engine() / "bin/python", script, tmp_path / "lines.json").splitlines()[-1])

    takes = {name: {None: "1", "*": "+"}.get(count, str(count)) for name, count in theirs["takes"].items()}
    assert {name: count for name, (_, count) in flags.known().items()} == takes, "run scripts/vllm-flags"
    accepted = [each for each in zip(lines, ours, theirs["readings"], strict=True) if each[2]]
    assert len(accepted) > len(lines) / 2
    for words, reading, expected in accepted:
        files = [Path(word).read_text() for word in words if word.endswith(".yaml")]
        if reading is None and expected["model_tag"] and expected["model_tag"] not in words:
            continue  # vLLM took a word of the file for the model's name, and we refuse that.
        expected["api_key"] = expected["api_key"] and [str(key) for key in expected["api_key"]]
        expected["model"] = expected["model_tag"] or expected["model"]
        assert reading and reading == {key: expected[key] for key in reading}, (words, files)
