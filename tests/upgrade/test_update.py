"""scripts/update, on a mock checkout and a mock package index on loopback. uv really resolves."""

import base64
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import threading
import tomllib
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dev.setup import pypi, series, source, wheels
from dev.setup.workspace import CACHE, ROOT
from dev.upgrade import edit, imports, porting, release, update
from dev.upgrade.report import CHECKS

pytestmark = pytest.mark.network  # For uv and `packaging` themselves.

OLD = "one\ntwo\nthree\n"
PATCH = "--- a/vllm/{0}.py\n+++ b/vllm/{0}.py\n@@ -1,3 +1,3 @@\n one\n-two\n+mended\n three\n"
WIDER = PATCH.format("moved").replace(",3", ",4") + " four\n"
OTHERS = {
    "pkgs/flash-attn/1-kept.patch": PATCH.format("kept"),
    "pkgs/gguf/extension/1-a.patch": PATCH.format("a"),
}
PASSWORD = f"Basic {base64.b64encode(b'me:dummySecret').decode()}"
NAMES = ("kept", "merged", "rewritten", "split", "moved")
IMAGE = """ARG TORCH_VERSION=2.14.0+rocm10.1.0
ARG TRITON_VERSION=3.9.0+git1
ARG AITER_BRANCH="v0.1.30.post2"
ARG ROCM_SDK_VERSION=10.1.0
"""
RELEASE = {
    "vllm/kept.py": f"new first line\n{OLD}",
    "vllm/merged.py": OLD.replace("two", "mended"),
    "vllm/rewritten.py": OLD.replace("two", "2"),
    "vllm/moved.py": f"{OLD}4\n",
    "vllm/envs.py": '    "VLLM_KEPT": 1,\n',
    "requirements/cpu.txt": "torch==2.14.0+cpu\nexample >= 2\n",
    "docker/Dockerfile.rocm_base": IMAGE,
    "CMakeLists.txt": 'set(HIP_SUPPORTED_ARCHS "gfx90a;gfx942")\nset(TORCH_SUPPORTED_VERSION_ROCM "2.15.0")',
}


def sdist(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"vllm/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def wheel(version):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        metadata = f"Metadata-Version: 2.1\nName: example\nVersion: {version}\n"
        archive.writestr(f"example-{version}.dist-info/METADATA", metadata)
    return data.getvalue()


PROJECTS = {
    "flash-attn": {"flash_attn-1.0.tar.gz": sdist({"vllm/kept.py": OLD})},
    "vllm-gguf-plugin": {
        "vllm_gguf_plugin-1.0.tar.gz": sdist({"vllm/a.py": OLD}),
        "vllm_gguf_plugin-2.0.tar.gz": sdist({"vllm/a.py": OLD.replace("two", "2")}),
    },
    "vllm": {
        "vllm-1.0.0.tar.gz": sdist(
            {
                "vllm/envs.py": '    "VLLM_KEPT": 1,\n    "VLLM_DROPPED": 1,\n',
                "vllm/split.py": OLD,
                "csrc/a/b.cu": "",
            }
        ),
        "vllm-1.1.0.tar.gz": sdist(RELEASE),
        "vllm-1.1.0-cp38-abi3-manylinux_2_28_aarch64.whl": b"arm",
        "vllm-1.1.0-cp38-abi3-manylinux_2_28_x86_64.whl": b"x86",
        "vllm-1.2.0.tar.gz": sdist({**RELEASE, "vllm/new.py": ""}),
        "vllm-1.3.0.tar.gz": sdist({**RELEASE, "requirements/cpu.txt": "example >= 9\n"}),
        "vllm-1.4.0.tar.gz": b"not an archive",
        "vllm-1.5.0.tar.gz": b"changed after it was listed",
        "vllm-1.10.0.tar.gz": sdist(RELEASE),
        "vllm-1.10.1.tar.gz": sdist(RELEASE),
        "vllm-1.11.0rc1.tar.gz": b"a candidate",
        "vllm-1.12.0.tar.gz": b"withdrawn",
    },
    "example": {f"example-{version}-py3-none-any.whl": wheel(version) for version in ("1", "2")},
}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Index(SimpleHTTPRequestHandler):
    """It asks for a password under /private."""

    meanwhile = None

    def do_GET(self):
        if "example" in self.path and Index.meanwhile:
            Index.meanwhile()
        if self.path.startswith("/private") and self.headers["Authorization"] != PASSWORD:
            return self.send_error(401)
        self.path = self.path.removeprefix("/private")
        super().do_GET()


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """The index, and a cache of its own that shares only the tools with the real one."""
    site, cache = tmp_path_factory.mktemp("index"), tmp_path_factory.mktemp("cache") / "vllm-gfx"
    for project, files in PROJECTS.items():
        page = "".join(f'<a href="{file}#sha256={sha256(data)}">{file}</a>' for file, data in files.items())
        page = page.replace('href="vllm-1.12', 'data-yanked="" href="vllm-1.12')
        write(site / project, {**files, "index.html": page})
    write(site, {"vllm/vllm-1.5.0.tar.gz": "something else"})

    wheels.bootstrap()
    pypi.pip()
    wheels.packaging()
    (cache / "downloads").mkdir(parents=True)
    for shared in ("bootstrap", "pip", "downloads/packaging"):
        (cache / shared).symlink_to(CACHE / shared)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Index, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield {**os.environ, "XDG_CACHE_HOME": str(cache.parent), "PIP_INDEX_URL": address}
        server.shutdown()


@pytest.fixture
def checkout(tmp_path):
    entry = '[[patch]]\nname = "{}"\ntargets = ["gpu"]\nreason = "-"\nupstream = "-"\ntest = "-"\n'
    locked = {"name": "example", "version": "1", "groups": ["engine"], "pythons": [wheels.PYTHON]}
    pins = (ROOT / update.PINS).read_text()
    for name, version in {"vllm": "1.0.0", "flash-attn": "1.0", "vllm-gguf-plugin": "1.0"}.items():
        file = f"{name.replace('-', '_')}-{version}.tar.gz"
        pins = update.with_pin(
            pins, name, {"version": version, "file": file, "sha256": sha256(PROJECTS[name][file])}
        )
    write(
        tmp_path,
        {
            "README.md": "It builds vLLM 1.0.0.",
            "src/ours.py": "from vllm import kept\nfrom vllm.kept import mended, two",
            "pyproject.toml": "",
            update.PINS: pins,
            update.SERIES: "# A comment.\n" + "\n".join(map(entry.format, NAMES)),
            **{f"pkgs/vllm/patches/{name}.patch": PATCH.format(name) for name in NAMES},
            "pkgs/vllm/patches/moved.patch": WIDER,
            update.LOCK: json.dumps([locked]),
            "pkgs/wheels/requirements.txt": "example==1\n",
            "pkgs/wheels/groups.toml": (
                f'pythons = ["{wheels.PYTHON}"]\nplatform = ["torch"]\n'
                '[groups]\nengine = ["vllm:cpu.txt"]\n[omitted]\n'
            ),
        },
    )
    return tmp_path


@pytest.fixture
def bump(checkout, env):
    def run(*arguments, cwd=checkout, stdout=subprocess.PIPE, **more):
        command = [sys.executable, ROOT / "scripts/update", *arguments]
        return subprocess.run(
            command, cwd=cwd, env={**env, **more}, stdout=stdout, stderr=subprocess.PIPE, text=True
        )

    return run


def test_it_pins_relocks_and_reports(bump, checkout):
    names = "vllm.split, vllm.kept, a/b.cu, VLLM_KEPT and VLLM_DROPPED."
    write(checkout, OTHERS | {"dev/list.toml": names})
    done = bump(" V1.1.0", "--json", cwd=checkout / "pkgs/wheels")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [(each["status"], each["details"]) for each in report["patches"]] == [
        ("applies", []),
        ("already upstream", []),
        ("conflicts", ["vllm/rewritten.py has 1 to resolve"]),
        ("conflicts", ["vllm/split.py is gone"]),
        ("merged", []),
    ]
    companions = [
        (each["pinned"], each["newest"], each["patches"][0]["status"]) for each in report["companions"]
    ]
    assert companions == [("1.0", "1.0", "applies"), ("1.0", "2.0", "conflicts")]
    assert report["missing_imports"] == {"src/ours.py": ["vllm.kept.two"]}
    assert report["dropped_variables"] == ["VLLM_DROPPED"]
    assert report["stale_names"] == {"dev/list.toml": ["VLLM_DROPPED", "a/b.cu", "vllm.split"]}
    assert (
        "In split, correct the path" in report["steps"][0] and "Port rewritten, split," in report["steps"][3]
    )
    expected = {each["name"]: each["expected"] for each in report["platform"]}
    assert expected == {"ROCm": "10.1.0", "torch": "2.14.0", "Triton": "3.9.0", "AITER": "0.1.30.post2"}
    assert report["wheels"] == {"example": ["1", "2"]}
    newer_torch, lost_targets = report["warnings"]
    assert "asks for torch 2.15.0" in newer_torch
    assert "no longer builds for gfx906" in lost_targets

    pins = tomllib.loads((checkout / update.PINS).read_text())
    assert pins["vllm"]["sha256"] == sha256(PROJECTS["vllm"]["vllm-1.1.0.tar.gz"])
    assert pins["vllm-wheel"]["sha256"] == sha256(b"x86")
    assert pins["vllm-gguf-plugin"]["version"] == "1.0"
    assert (checkout / "pkgs/gguf/extension/1-a.patch").read_text() == PATCH.format("a")
    assert (checkout / "pkgs/vllm/patches/moved.patch").read_text() == WIDER.replace("four", "4")
    assert (checkout / "README.md").read_text() == "It builds vLLM 1.1.0."
    assert (checkout / update.SERIES).read_text().startswith("# A comment.")
    assert "example==2" in (checkout / "pkgs/wheels/requirements.txt").read_text()

    before = contents(checkout)
    again = bump("1.1.0").stdout
    assert "Changed: nothing" in again and "vllm/rewritten.py has 1 to resolve" in again
    assert contents(checkout) == before


def test_all_moves_the_other_projects_too(bump, checkout):
    write(checkout, OTHERS)
    assert "Port rewritten, split, 1-a," in bump("1.1.0", "--all").stdout
    assert tomllib.loads((checkout / update.PINS).read_text())["vllm-gguf-plugin"]["version"] == "2.0"
    assert "+<<<<<<<" in (checkout / "pkgs/gguf/extension/1-a.patch").read_text()


def test_a_dry_run_reports_and_changes_nothing(bump, checkout):
    write(checkout, {"manifest.json": json.dumps({"versions": {"rocm": "7.9.1"}})})
    before = contents(checkout)
    done = bump("1.2.0", "--dry-run", VLLM_GFX_MANIFEST=str(checkout / "manifest.json"))
    assert ["ROCm", "10.1.0", "7.9.1"] in [line.split() for line in done.stdout.splitlines()]
    assert "vllm-wheel has no 1.2.0 and stays at" in done.stdout
    assert "Would change: pkgs/pins.toml" in done.stdout
    assert contents(checkout) == before


@pytest.mark.parametrize(
    ("version", "status", "message"),
    [
        ("1.3.0", 1, "example>=9"),
        ("1.4.0", 1, "tar"),
        ("1.5.0", 1, "has SHA-256"),
        ("1.1", 1, "the newest are 1.3.0, 1.4.0, 1.5.0, 1.10.0, 1.10.1"),
        ("latest", 2, "is not a version"),
    ],
)
def test_a_failure_changes_nothing(bump, checkout, version, status, message):
    before = contents(checkout)
    done = bump(version)
    assert (done.returncode, contents(checkout)) == (status, before)
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_report_that_cannot_be_printed_changes_nothing(bump, checkout):
    before = contents(checkout)
    with open("/dev/full", "w") as full:
        assert bump("1.1.0", stdout=full).returncode != 0
    assert contents(checkout) == before


def test_an_edit_made_meanwhile_is_kept(bump, checkout, monkeypatch):
    pins = checkout / update.PINS
    edited = pins.read_bytes() + b"# My edit.\n"
    wanted = contents(checkout) | {pins: edited}
    monkeypatch.setattr(Index, "meanwhile", lambda: pins.write_bytes(edited))
    done = bump("1.1.0")
    assert (done.returncode, done.stdout, contents(checkout)) == (1, "", wanted)
    assert "pins.toml was edited meanwhile" in done.stderr


def test_a_file_that_cannot_be_replaced_brings_back_the_others(tmp_path, monkeypatch):
    write(tmp_path, old := {"a": "old", "b": "old"})
    monkeypatch.setattr(edit.signal, "pthread_sigmask", lambda *_: None)
    with pytest.raises(FileNotFoundError):
        edit.Edit(tmp_path, old, {"a": "new", "b": "new"}).finish(
            lambda: next(tmp_path.glob("b.*.new")).unlink()
        )
    assert contents(tmp_path) == {tmp_path / "a": b"old", tmp_path / "b": b"old"}


@pytest.mark.parametrize(("password", "status"), [("dummySecret", 0), ("dummyButWrong", 1)])
def test_an_index_with_a_password_works_and_is_not_shown(bump, env, password, status):
    address = env["PIP_INDEX_URL"].replace("//", f"//me:{password}@")
    done = bump("1.10.0", "--dry-run", PIP_INDEX_URL=f"{address}/private")
    assert (done.returncode, password in done.stdout + done.stderr) == (status, False), done.stderr
    assert not status or "401" in done.stderr


@pytest.mark.parametrize(("pinned", "status"), [("1.5.0", 0), ("1.4.0", 1)])
def test_the_scheduled_dry_run_fails_when_we_are_two_releases_behind(bump, checkout, pinned, status):
    pins = checkout / update.PINS
    pins.write_text(update.with_pin(pins.read_text(), "vllm", {"version": pinned}))
    before, workflow = contents(checkout), (ROOT / ".github/workflows/upstream.yml").read_text()
    done = bump(*workflow.partition("run: scripts/update")[2].split())
    assert (done.returncode, "2 releases behind" in done.stderr) == (status, bool(status))
    assert done.stdout.startswith(f"vLLM {pinned} -> 1.10.1")
    assert contents(checkout) == before


def test_outside_a_checkout(bump, tmp_path_factory):
    done = bump("1.1.0", cwd=tmp_path_factory.mktemp("elsewhere"))
    assert (done.returncode, "in a checkout" in done.stderr) == (2, True)


def test_the_pinned_release_states_its_platform_and_takes_every_patch():
    assert None not in release.expected(source.sdist()).values()
    vllm = porting.Tree(source.sdist())
    assert {vllm.take(patch.diff).status for patch in series.load()} == {"applies"}
    assert imports.missing(update.python_files(porting.Tree(ROOT), *update.OUR_CODE), vllm) == {}


def test_the_steps_name_files_that_exist():
    named = re.findall(r"\w+/[\w/.-]*\w", " ".join(CHECKS))
    assert named and [path for path in named if not (ROOT / path).exists()] == []
