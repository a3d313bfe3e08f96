"""The commands of a build, with a mock vLLM that prints what it was given."""

import json
import os
import subprocess
import sys

import pytest

from dev.fake_gpu.mock_host import MI50, NODES, RAPHAEL, RX_6700, RX_7900, RX_9070, put
from dev.setup.workspace import ROOT
from vllm_gfx.launch import ambient
from vllm_gfx.launch import host as hosts
from vllm_gfx.launch.build import Build

ECHO = "import json, os, sys\ndef main(): print(json.dumps([sys.argv[1:], dict(os.environ)]))\n"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


@pytest.fixture
def root(host):
    return host(RX_6700)


@pytest.fixture
def start(root, tmp_path, program, manifest):
    manifest(["gfx1030"])
    put(tmp_path / "site/vllm/__init__.py", "")
    put(tmp_path / "site/vllm/entrypoints/cli/main.py", ECHO)
    program("vllm", (ROOT / "pkgs/vllm/command.py").read_text())
    env = {"PYTHONPATH": f"{tmp_path}/site:{ROOT}/src", "HSA_MODEL_TOPOLOGY": str((root / NODES).parent)}
    return lambda *argv: json.loads(subprocess.check_output(argv, env=os.environ | env, timeout=120))


def test_vllm_serve_is_planned_once(start, root):
    words, env = start("vllm", "serve", "m", "--port", "0", "--skip-model-check", "--sysroot", root)
    assert words[:4] == ["serve", "m", "--port", "0"] and words.count("127.0.0.1") == 1
    assert (env[OVERRIDE], env["HIP_VISIBLE_DEVICES"], env["VLLM_NO_USAGE_STATS"]) == ("10.3.0", "0", "1")
    assert not [name for name in env if "VLLM_GFX" in name]


@pytest.mark.parametrize("line", ["bench serve --model m", "--version", "serve --help=all"])
def test_the_rest_passes_through(start, line):
    words, env = start("vllm", *line.split())
    assert words == line.split() and (OVERRIDE in env or "--help" in line)


def test_python_gets_the_override_and_the_variables(start):
    words, env = start(
        sys.executable, "-m", "vllm_gfx.launch.entry", sys.executable, "-c", f"{ECHO}main()", "a b"
    )
    assert words == ["a b"] and "HIP_VISIBLE_DEVICES" not in env
    assert (env[OVERRIDE], env["TORCH_BLAS_PREFER_HIPBLASLT"], env["VLLM_NO_USAGE_STATS"]) == (
        "10.3.0",
        "0",
        "1",
    )


@pytest.mark.parametrize(
    ("cards", "built", "env", "name", "value"),
    [
        ((RAPHAEL, MI50, RX_7900), "gfx906 gfx1030", {}, "HIP_VISIBLE_DEVICES", "1,0"),
        ((RAPHAEL, MI50), "gfx906 gfx1030", {}, f"{OVERRIDE}_1", "10.3.0"),
        ((RX_7900, MI50), "gfx906", {"ROCR_VISIBLE_DEVICES": "1,0"}, "HIP_VISIBLE_DEVICES", None),
        ((RX_6700,), "gfx1030", {OVERRIDE: "10.3.1"}, OVERRIDE, None),
        ((MI50,), "gfx906", {"TORCH_BLAS_PREFER_HIPBLASLT": "1"}, "TORCH_BLAS_PREFER_HIPBLASLT", None),
        ((MI50,), "cpu", {}, "TORCH_BLAS_PREFER_HIPBLASLT", None),
        ((RX_9070, RX_9070), "gfx1201", {}, "NCCL_PROTO", "Simple"),
        ((), "gfx906", {"VLLM_NO_USAGE_STATS": "0"}, "VLLM_NO_USAGE_STATS", None),
        ((), "gfx906", {}, "RAY_USAGE_STATS_ENABLED", "0"),
    ],
)
def test_what_a_program_gets(host, cards, built, env, name, value):
    assert ambient.variables(hosts.read(host(*cards)), Build(tuple(built.split())), env).get(name) == value


def test_vllms_own_way_to_ask_for_the_cpu(host, serve, manifest):
    manifest(["gfx906"])
    plan = serve(host(), None, VLLM_TARGET_DEVICE="cpu")
    assert (plan.status, plan["gpus"], plan["argv"][0]) == (0, [], "vllm")
