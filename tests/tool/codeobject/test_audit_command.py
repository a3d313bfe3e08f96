import json
import re
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from dev.setup import hip
from vllm_gfx.cli import main


def audit(*arguments, env=None):
    return CliRunner().invoke(main, ["audit", *map(str, arguments)], env=env, catch_exceptions=False)


def report(*arguments, env=None):
    result = audit("--json", *arguments, env=env)
    return result.exit_code, json.loads(result.stdout)


def errors(found):
    return [finding["message"] for finding in found["findings"] if finding["severity"] == "error"]


@pytest.fixture
def demo(library):
    return library("--no-offload-compress")


def test_the_table_has_a_row_for_each_target_and_function(demo):
    result = audit(demo, "--objdump", hip.toolchain().objdump)
    assert result.exit_code == 0
    assert re.findall(r"^gfx\w+", result.stdout, re.MULTILINE) == ["gfx1151", "gfx906"]
    assert len(re.findall(r"^demo::reverses +2 +0 +\d+ +\d+ +0 +1024", result.stdout, re.MULTILINE)) == 2
    assert re.search(r"^asserts +0 +1 *$", result.stdout, re.MULTILINE)
    assert re.search(r"^dots .* dot atomic", result.stdout, re.MULTILINE)


def test_instructions_are_counted_for_each_kernel(demo):
    status, found = report(demo, "--targets", " GFX906,", "--objdump", hip.toolchain().objdump)
    counts = {kernel["name"]: kernel["instructions"] for kernel in found["kernels"]}
    assert (status, found["findings"]) == (0, [])
    assert counts["dots"] == {"global_atomic_add": 1, "v_dot2_f32_f16": 1}
    assert counts["fills"] == {}


@pytest.mark.parametrize(
    "options", [[], ["--objdump", shutil.which("false")], ["--objdump", shutil.which("true")]]
)
def test_with_no_disassembler_it_says_so_and_still_finds_stubs(demo, tmp_path, options):
    status, found = report(demo, *options, env={"PATH": str(tmp_path), "ROCM_PATH": str(tmp_path)})
    assert status == 0
    assert {finding["id"] for finding in found["findings"]} == {"no-disassembly"}
    assert all(kernel["instructions"] is None for kernel in found["kernels"])
    assert sum(kernel["stub"] for kernel in found["kernels"]) == 6


def test_a_kernel_asked_for_by_name_must_exist_and_be_real(demo):
    status, found = report(demo, "--kernel", "Demo::Reverses")
    assert (status, len(found["kernels"])) == (0, 4)
    status, found = report(demo, "--kernel", "traps", "--targets", "gfx906")
    assert (status, errors(found)) == (1, ["traps is a stub on gfx906"])
    result = audit(demo, "--kernel", "[/bold]")
    assert (result.exit_code, result.stdout) == (1, "error: found no kernel with '[/bold]' in its name\n")


def test_a_target_that_is_missing_is_an_error(demo):
    status, found = report(demo, "--targets", "gfx906,gfx942")
    assert (status, errors(found)) == (1, ["found no kernel for gfx942"])


def test_more_lds_than_the_target_has_is_an_error(tmp_path):
    text = """#include <hip/hip_runtime.h>
    extern "C" __global__ void large(int* p) { __shared__ int s[20000]; s[p[0]] = 1; p[1] = s[p[2]]; }"""
    fits = hip.compile_text(text, "gfx950")
    assert report(fits)[0] == 0
    (tmp_path / "relabelled").write_bytes(fits.read_bytes().replace(b"--gfx950", b"--gfx942"))
    status, found = report(tmp_path / "relabelled")
    assert (status, errors(found)) == (1, ["large needs 80000 bytes of LDS; gfx942 has 65536"])


def test_one_bad_file_does_not_hide_the_others(demo, tmp_path):
    (tmp_path / "[red] notes.txt").write_text("text")
    result = audit(tmp_path / "[red] notes.txt", sys.executable, demo)
    assert result.exit_code == 1
    assert "[red] notes.txt: it is not a code object" in result.stdout
    assert "holds no AMD GPU code" in result.stdout
    assert "from_second_file" in result.stdout


def test_a_file_with_no_gpu_code_is_not_a_pass():
    assert report(sys.executable)[0] == 1


@pytest.mark.parametrize("arguments", [[], ["missing.so"], ["."], [__file__, "--targets", "gfx9"]])
def test_wrong_calls(arguments):
    assert audit(*arguments).exit_code == 2


def test_a_file_of_another_kind_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(2**33)
    line = f"ulimit -v 2000000; exec {sys.executable} -m vllm_gfx audit weights"
    done = subprocess.run(["sh", "-c", line], cwd=tmp_path, capture_output=True, text=True)
    assert "it is not a code object" in done.stdout + done.stderr
