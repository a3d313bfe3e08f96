"""Triton from source, evaluated with small repositories in place of the real ones, and the wheel's own steps."""

import re
import runpy
import shutil
import subprocess
import sys
from importlib.metadata import distribution

import pytest

from dev.setup import debian, hip, wheels
from dev.setup.workspace import PINS, ROOT, Failure
from nix.local_triton import REPOSITORIES, with_local_triton


@pytest.fixture(scope="module")
def made(evaluate, tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    (folder / "mine.patch").write_text("a patch")
    return evaluate(
        f"""
        let
          local = flakeAt "{with_local_triton(folder, exists=True)}";
          with' = arguments: local.lib.mkStack ({{ inherit pkgs; targets = [ "gfx906" "gfx1151" ]; }} // arguments);
          describe = made: {{
            torch = made.torch.drvPath;
            kernels = made.kernels.drvPath;
            triton = made.tritonBuild.drvPath;
            manifest = made.manifest.content;
            lastStep = made.triton.buildCommand;
          }};
          source = with' {{ tritonFrom = "source"; }};
          patched = with' {{ tritonPatches = [ {folder}/mine.patch ]; }};
        in {{
          cached = describe (with' {{ }});
          source = describe source;
          patched = describe patched;
          other = (with' {{ tritonFrom = "source"; targets = "gfx942"; }}).tritonBuild.drvPath;
          profile = local.legacyPackages.x86_64-linux.vllm-gfx906-source.manifest.content;
          evaluates = lib.isString local.legacyPackages.x86_64-linux.vllm-gfx906-source.drvPath;
          names = map (each: lib.readFile "${{each.src}}/name") [ source.tritonBuild source.tritonLlvm ];
          patches = map lib.readFile patched.tritonBuild.patches;
          llvms = [ "${{source.tritonLlvm}}" source.tritonBuild.LLVM_SYSPATH ]
            ++ map toString (lib.filter (each: each.pname or "" == "triton-llvm") source.tritonBuild.nativeBuildInputs);
        }}""",
        may_build=True,
    )


def test_each_source_is_its_pinned_commit(made):
    assert made["names"] == list(REPOSITORIES)
    assert made["llvms"] == made["llvms"][:1] * 3


def test_the_source_profile_has_it(made):
    assert (made["profile"]["triton_from"], made["cached"]["manifest"]["triton_from"]) == ("source", "wheel")
    assert made["evaluates"]


def test_it_goes_beside_the_cached_torch_and_recompiles_nothing_else(made):
    cached, source = made["cached"], made["source"]
    assert (source["torch"], source["kernels"]) == (cached["torch"], cached["kernels"])
    assert cached["triton"] != source["triton"] == made["other"]
    assert source["manifest"]["versions"]["triton"] == cached["manifest"]["versions"]["triton"]


def test_a_patch_is_applied_and_recorded(made):
    manifest = made["patched"]["manifest"]
    assert made["patches"] == ["a patch"]
    assert (manifest["triton_from"], len(manifest["triton_patches"])) == ("source", 1)


def test_a_patch_for_the_wheel_is_refused(evaluate):
    with pytest.raises(Failure, match="tritonPatches needs Triton from source"):
        evaluate('(stack { targets = "gfx906"; tritonFrom = "wheel"; tritonPatches = [ ./a ]; }).targets')


def test_the_build_ends_by_compiling_for_each_target(made):
    arguments = re.findall(r"gfx\w+:\d+", made["source"]["lastStep"])
    assert sorted(arguments) == ["gfx1151:32", "gfx906:64"]
    script = [sys.executable, "-P", ROOT / "pkgs/triton/compile.py"]
    assert subprocess.run([*script, *arguments]).returncode == 0
    assert subprocess.run([*script, "gfx9999:64"], capture_output=True).returncode


def test_the_commit_is_the_locked_wheels_release():
    versions = {wheel["version"] for wheel in wheels.locked(["rocm"]) if wheel["name"] == "triton"}
    assert versions == {PINS["triton-source"]["version"]}


def test_the_wheel_imports_after_another_llvm(tmp_path):
    """The compiler's own LLVM stands for ROCm's, and needs the compiler's own C library."""
    libraries = hip.toolchain().rocm.parent / debian.LIBRARIES
    if not (llvm := next(libraries.glob("libLLVM.so.*"), None)):
        pytest.skip("this compiler is not Debian's")
    shutil.copytree(distribution("triton").locate_file("triton/_C"), tmp_path / "_C")
    program = f"import ctypes; ctypes.CDLL('{llvm}', ctypes.RTLD_GLOBAL); import _C.libtriton"
    command = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, sys.executable, "-c", program]

    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode < 0
    runpy.run_path(str(ROOT / "pkgs/triton/isolate.py"))["isolate"](tmp_path / "_C/libtriton.so")
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    shutil.rmtree(tmp_path / "_C")
