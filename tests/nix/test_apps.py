"""Each app is built by its real recipe and run with nothing but Nix on any path. No nixpkgs is needed."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dev.fake_gpu import mock_host
from nix.stand_in import project

MODEL = "--skip-model-check --port 0 mock/model"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return project.create(tmp_path_factory.mktemp("apps"))


def output(user, line, status=0):
    done = user.shell(line)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def plant(user):
    """Adds a line to a file of the checkout, for one test."""
    kept = {}

    def add(path, line):
        file = user.checkout / path
        kept[file] = file.read_text()
        file.write_text(f"{kept[file]}{line}\n")

    yield add
    for file, text in kept.items():
        file.write_text(text)


def test_no_kind_of_app_is_left_out(user):
    """test_preflight.py has that one."""
    names = json.loads(output(user, "nix eval --json .#apps.x86_64-linux --apply builtins.attrNames"))
    assert {name.partition("-")[0] for name in names} == {"check", "preflight", "serve", "update"}


def test_the_tool(user):
    assert "nix run .#serve-gfx906" in output(user, "nix run . -- targets mi50")


@pytest.mark.parametrize(
    "app", ["serve-gfx906", *(pytest.param(app, marks=pytest.mark.slow) for app in ("serve", "serve-cpu"))]
)
def test_serve_plans_for_its_own_build(user, tmp_path, app):
    mock_host.write(tmp_path, mock_host.MI50)
    plan = json.loads(output(user, f"nix run .#{app} -- --dry-run --json --sysroot {tmp_path} {MODEL}"))
    assert [gpu["target"] for gpu in plan["gpus"]] == ([] if app == "serve-cpu" else ["gfx906"])
    assert "targets-assumed" not in [finding["id"] for finding in plan["findings"]]


def test_a_packages_vllm_serve_gets_the_plan(user, tmp_path):
    mock_host.write(tmp_path, mock_host.RAPHAEL, mock_host.MI50)
    plan = json.loads(
        output(user, f"nix run .#vllm-gfx906 -- serve --dry-run --json --sysroot {tmp_path} {MODEL}")
    )
    assert plan["env"]["HIP_VISIBLE_DEVICES"] == "1" and "127.0.0.1" in plan["argv"]


@pytest.mark.slow
def test_every_command_of_a_build_reaches_the_cards_worker_and_keeps_one_result(user, tmp_path):
    """The model is missing, so that the start ends after the check."""
    mock_host.write(tmp_path, mock_host.MI50)
    mock_host.put(tmp_path / "sys/fs/cgroup/memory.max", 2**31)
    words = f"--json --sysroot {tmp_path} --skip-model-check --port 0 {tmp_path}/missing.gguf"
    for command in ("serve-gfx906 --", "vllm-gfx906 -- serve"):
        plan = json.loads(output(user, f"XDG_CACHE_HOME={tmp_path} nix run .#{command} {words}", status=1))
        assert "card-not-checked" in [finding["id"] for finding in plan["findings"]]
    [report] = tmp_path.glob("vllm-gfx/cards/check-*.md")
    assert "in require_a_gpu" in report.read_text()


def test_a_packages_python_gets_the_gpus_variables(user, tmp_path):
    topology = (mock_host.write(tmp_path, mock_host.RAPHAEL, mock_host.MI50) / mock_host.NODES).parent
    line = "nix shell .#vllm-gfx906 -c python -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    env = json.loads(output(user, f"HSA_MODEL_TOPOLOGY={topology} {line}"))
    assert (env["HIP_VISIBLE_DEVICES"], env["TORCH_BLAS_PREFER_HIPBLASLT"]) == ("1", "0")


@pytest.mark.slow
def test_check_reports(user, tmp_path):
    line = f"ROCR_VISIBLE_DEVICES= nix run .#check-gfx906 -- --json --report {tmp_path}/report.md"
    report = json.loads(output(user, line, status=1))
    assert report["build"]["targets"] == ["gfx906"]
    found = [finding["id"] for finding in report["findings"]]
    assert "no-card" in found
    assert "no-answer" not in found


def test_update_asks_the_index(user, tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/index.html").write_text('<a href="vllm-1.0.0.tar.gz"></a>')
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        done = user.shell("nix run .#update -- 2.0.0", PIP_INDEX_URL=f"http://127.0.0.1:{index.server_port}")
        index.shutdown()
    assert "has no sdist of vllm 2.0.0; the newest are 1.0.0" in done.stderr


@pytest.mark.parametrize(
    ("app", "file"),
    [
        pytest.param("check-gfx906", "src/vllm_gfx_card/test_tuned_attention.py", marks=pytest.mark.slow),
        ("update", "dev/upgrade/update.py"),
        pytest.param("vllm-gfx", "src/vllm_gfx/commands/explain.py", marks=pytest.mark.slow),
    ],
)
def test_a_build_fails_if_what_it_ships_imports_what_it_does_not(user, plant, app, file):
    plant(file, "import tests.unshipped")
    done = user.shell(f"nix run --print-build-logs .#{app} -- --help")
    assert (done.returncode, done.stdout) == (1, "")
    assert "ModuleNotFoundError" in done.stderr
    assert "Cannot build" in done.stderr or "builder for" in done.stderr
