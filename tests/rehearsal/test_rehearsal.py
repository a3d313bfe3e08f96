"""Our own derivations, really built in Nix's sandbox and run. scripts/rehearse runs this."""

import json
import shutil
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest

from dev.fake_gpu import checkout, mock_host
from dev.setup import rehearsal, series, source
from dev.setup.workspace import PINS, ROOT
from rehearsal.driver import answer, build, derivation, output, variables, with_model
from vllm_gfx.launch.exposure import GUARD
from vllm_gfx.smoke import server

HERE = Path(__file__).parent
LEND = """
import importlib.machinery, sys
class Finder:
    def find_spec(name, *_):
        return importlib.machinery.PathFinder.find_spec(name, [{folder!r}]) if name == "vllm._C_AVX2" else None
sys.meta_path.append(Finder)
"""


def test_nix_run_serve_cpu_answers(nix, model, tmp_path):
    build(nix, ".#devShells.x86_64-linux.cpu")
    assert "Paris" in answer(nix, nix.command("run", ".#serve-cpu", "--", model), tmp_path / "log")


def test_vllm_serve_answers_in_the_default_shell(gfx906, model, tmp_path):
    """This is the gfx906 environment, told to use the CPU and lent the CPU's extension."""
    build(gfx906, ".#devShells.x86_64-linux.default")
    lent = build(gfx906, derivation(gfx906, '(mkStack { targets = "cpu"; }).kernels')).relative_to(
        rehearsal.STORE
    )
    (tmp_path / "sitecustomize.py").write_text(LEND.format(folder=f"/{lent}/vllm"))
    on_the_cpu = ["env", "VLLM_TARGET_DEVICE=cpu", f"PYTHONPATH={tmp_path}"]
    command = gfx906.command("develop", "-c", *on_the_cpu, "vllm", "serve", model)
    assert "Paris" in answer(gfx906, command, tmp_path / "log")
    log = (tmp_path / "log").read_text()
    assert "a context of 1,024 tokens" in log and f"'middleware': ['{GUARD}']" in log


def test_a_shells_commands_are_set_up_for_the_gpu(nix, tmp_path):
    """The mock host has an RX 6700, which needs an override, behind a card that the build has no code for."""
    build(nix, ".#devShells.x86_64-linux.gfx1030")
    root = mock_host.write(tmp_path / "host", mock_host.RX_5700, mock_host.RX_6700)
    simulated = f"HSA_MODEL_TOPOLOGY={(root / mock_host.NODES).parent}"
    shell = ["develop", ".#gfx1030", "-c", "env", "-u", "VLLM_NO_USAGE_STATS", simulated]
    expected = {
        "HIP_VISIBLE_DEVICES": "1",
        "HSA_OVERRIDE_GFX_VERSION_2": "10.3.0",
        "TORCH_BLAS_PREFER_HIPBLASLT": "0",
        "VLLM_NO_USAGE_STATS": "1",
    }
    dry = ["--dry-run", "--json", "--skip-model-check", "--sysroot", str(root)]
    plan = json.loads(output(nix, *shell, "vllm", "serve", *dry))
    assert plan["env"].items() >= expected.items() and "127.0.0.1" in plan["argv"]

    test = tmp_path / "test_variables.py"
    test.write_text(f"import os\ndef test(): assert os.environ.items() >= {expected}.items()\ntest()\n")
    output(nix, *shell, "python", str(test))
    assert "1 passed" in output(nix, *shell, "pytest", "-p", "no:cacheprovider", str(test))
    assert PINS["vllm"]["version"] in output(nix, *shell, "VLLM_TARGET_DEVICE=cpu", "vllm", "--version")


def test_the_smoke_check_passes_in_the_sandbox(nix, model):
    check = with_model(nix, model, ".#checks.x86_64-linux.smoke-serve-cpu")
    assert "POST /v1/chat/completions" in (build(nix, check) / "server.log").read_text()


def test_the_gfx906_package_has_its_manifest(gfx906):
    manifest = json.loads((build(gfx906, ".#vllm-gfx906") / "share/vllm-gfx/manifest.json").read_text())
    assert [patch["name"] for patch in manifest["patches"]] == [
        patch.name for patch in series.select(["gfx906"])
    ]


def test_a_child_process_compiles_with_the_wheels_triton_and_finds_every_package(nix):
    build(nix, ".#devShells.x86_64-linux.gfx942")
    child = HERE / "child.py"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, {str(child)!r}], check=True)"
    found = json.loads(output(nix, "develop", ".#gfx942", "-c", "python", "-c", parent))
    assert found.pop("code object") == "7f454c46"
    assert all(path.startswith("/nix/store/") for path in found.values()), found


def test_the_units_commands_serve_with_the_key_and_end_with_the_engine(nix, model, tmp_path):
    port, log = server.free_port(), tmp_path / "log"
    instance = {
        **{"targets": "cpu", "model": model, "port": port, "apiKeyFile": "/mock"},
        "settings": {
            "max-model-len": 512,
            "enable-prefix-caching": False,
            "hf-overrides": {"mock": "a b"},
        },
    }
    made = (
        f"import {json.dumps(str(HERE / 'unit.nix'))} (builtins.fromJSON {json.dumps(json.dumps(instance))})"
    )
    paths = nix.nix(
        "eval", "--json", "--impure", f"{nix.flags[-1]}#legacyPackages.x86_64-linux", "--apply", made
    )
    start, ready = (
        nix.command(
            "shell", ".#vllm-gfx", "-c", str(build(nix, f"{path}^out")).removeprefix(str(rehearsal.STORE))
        )
        for path in json.loads(paths)
    )
    (tmp_path / "apiKeyFile").write_text("mock-key\n")
    env = variables(nix) | {"CREDENTIALS_DIRECTORY": str(tmp_path)}
    with log.open("wb") as file, server.guarded(start, file, env) as process:
        assert subprocess.run(ready, env=env | {"MAINPID": str(process.pid)}).returncode == 0, log.read_text()
        assert httpx.get(f"http://{server.LOOPBACK}:{port}/v1/models", trust_env=False).status_code == 401
        children = psutil.Process(process.pid).children(True)
        lines = {each: " ".join(each.cmdline()) for each in children if each.status() != psutil.STATUS_ZOMBIE}
        assert "mock-key" not in "".join([log.read_text(), *lines.values()])
        [core] = [child for child, line in lines.items() if "EngineCore" in line]
        core.kill()
        assert process.wait(120) == 1


def test_check_gfx906_is_built_with_its_suite_loaded_and_finds_no_card(gfx906, model, tmp_path):
    check = with_model(
        gfx906,
        model,
        f"{gfx906.flags[-1]}#legacyPackages.x86_64-linux",
        f'(import {json.dumps(str(ROOT / "nix/mkStack.nix"))} {{ pkgs = it; targets = "gfx906"; }}).check',
    )
    app = build(gfx906, check).relative_to(rehearsal.STORE)
    assert "loading vllm_gfx_card.*" in output(gfx906, "log", check)
    argv = gfx906.command("shell", check, "-c", f"/{app}/bin/vllm-gfx-check", "--json")
    hidden = variables(gfx906) | {"ROCR_VISIBLE_DEVICES": ""}  # This machine may have a card.
    done = subprocess.run(argv, cwd=tmp_path, env=hidden, capture_output=True, text=True)
    assert "no-card" in [finding["id"] for finding in json.loads(done.stdout)["findings"]]


def test_a_fork_a_patch_and_a_plugin_reach_the_engine(nix, tmp_path):
    """The fork is a folder with no metadata, as from git. The plugin brings a transformers of its own."""
    fork = tmp_path / "fork"
    shutil.copytree(
        source.sdist(), fork, ignore=shutil.ignore_patterns("PKG-INFO", "*.egg-info", "_version.py")
    )
    (fork / "vllm/forked.txt").write_text("data")
    (tmp_path / "mine.diff").write_text(
        "--- /dev/null\n+++ /src/new/vllm/mine.py\n@@ -0,0 +1 @@\n+PATCHED = True\n"
    )
    stack = f"""(mkStack {{
        targets = "gfx906";
        vllmSrc = {fork};
        withoutPatches = [ "bench-api-key" ];
        extraPatches = [ {tmp_path}/mine.diff ];
        extraPythonPackages = _: [ (pkgs.runCommand "plugin" {{ }} ''
          install -D /dev/null $out/${{pkgs.python3.sitePackages}}/plugin.py
          install -D /dev/null $out/${{pkgs.python3.sitePackages}}/transformers/__init__.py
        '') ];
    }}).package"""
    package = derivation(nix, stack)
    manifest = json.loads((build(nix, package) / "share/vllm-gfx/manifest.json").read_text())
    program = (
        "import pathlib, plugin, transformers, vllm.mine\n"
        "assert transformers.AutoModel and pathlib.Path(vllm.__file__).with_name('forked.txt').exists()\n"
        "print(vllm.__version__)"
    )
    version = output(nix, "shell", package, "-c", "python", "-c", program).splitlines()[-1]
    assert "+src." in version and version.startswith(manifest["versions"]["vllm"])


def test_the_contributors_shell_runs_tests_with_the_checks_tools(nix, tmp_path):
    build(nix, ".#devShells.x86_64-linux.contributing")
    shell = ["develop", ".#contributing", "-c", "env", f"XDG_CACHE_HOME={tmp_path}"]
    said = output(nix, *shell, "scripts/test", "-n0", "--require-tools", "tests/interpreter/test_faults.py")
    assert " passed" in said
    assert not {"torch", "dependencies", "tests", "hip"} & {path.name for path in tmp_path.glob("vllm-gfx/*")}


def test_the_tool_has_its_completions(nix):
    files = [path for path in (build(nix, ".#vllm-gfx") / "share").rglob("*") if path.is_file()]
    assert ["_VLLM_GFX_COMPLETE" in path.read_text() for path in files] == [True] * 3


def test_the_bench_shell_has_lm_eval(nix):
    build(nix, ".#devShells.x86_64-linux.bench-cpu")
    assert "--model" in output(nix, "develop", ".#bench-cpu", "-c", "lm_eval", "run", "--help")


@pytest.mark.slow
@pytest.mark.parametrize(
    "check", ["lint", "nix-unit", "series-gfx906", "unit", "regressions", "audit-gfx906", "execute-gfx906"]
)
def test_a_check_passes_in_the_sandbox(gfx906, check):
    assert build(gfx906, f".#checks.x86_64-linux.{check}").exists()


def test_serve_gfx906_is_built_and_tries_a_model(gfx906, model, tmp_path, request):
    build(gfx906, derivation(gfx906, '(mkStack { targets = "gfx906"; }).serve'))
    mock_host.write(tmp_path, mock_host.MI50)
    dry = ["--dry-run", "--json", model, "--sysroot", str(tmp_path)]
    plan = json.loads(output(gfx906, "run", ".#serve-gfx906", "--", *dry))
    assert [gpu["target"] for gpu in plan["gpus"]] == ["gfx906"]
    # The trial needs vLLM's modules, which are empty unless they are built whole.
    expected = pytest.approx(2 * 135e6, rel=0.05) if request.config.getoption("--slow") else None
    assert plan["fit"]["weights_bytes"] == expected, plan["findings"]


@pytest.mark.slow
def test_a_whole_build_has_every_operator_that_a_model_may_call(target, tmp_path):
    whole, report = rehearsal.start(whole=True), tmp_path / "operators.json"
    build(whole, f".#vllm-{target}")
    python = ["env", f"PYTHONPATH={ROOT}", "python", "-m", "dev.audit.rocm_operators", target, str(report)]
    output(whole, "shell", f".#vllm-{target}", "-c", *python)
    found = json.loads(report.read_text())
    wanted = checkout.callable_operators(source.patched([target]), target)
    assert found["failures"] == []
    assert len(found["called"]) > 5
    assert {*wanted, *found["called"]} - set(found["usable"]) == set()


@pytest.mark.slow
def test_smollm2_answers_through_our_machine_code(gfx906, model, tmp_path):
    build(gfx906, ".#devShells.x86_64-linux.contributing")
    shell = ["develop", ".#contributing", "-c", "env", f"XDG_CACHE_HOME={tmp_path}"]
    said = output(gfx906, *shell, "scripts/emulate", model, "--prompt", "The capital of France is", "--json")
    assert json.loads(said)["text"].startswith(" Paris")
