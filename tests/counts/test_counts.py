"""The arithmetic and the table of scripts/counts."""

import re

import pytest

from dev.counts import figures, table
from dev.counts.__main__ import ON_THE_PAGE, PAGE, rewritten
from dev.counts.figures import Figures, Row
from dev.setup import hip
from dev.setup.workspace import run
from vllm_gfx import codeobject

# The highest VGPR and SGPR that a kernel uses, its bytes of LDS, and its threads.
KERNELS = [(9, 20, 0, 256), (24, 20, 0, 256), (64, 20, 0, 256), (120, 20, 0, 256), (9, 96, 0, 256)]
KERNELS += [(9, 20, 20000, 256), (70, 20, 40000, 512)]
TEXT = "".join(
    f"""extern "C" __attribute__((global, amdgpu_flat_work_group_size({threads}, {threads}))) void k{n}() {{
      asm volatile("" ::: "v{vgpr}", "s{sgpr}");
      {f"__attribute__((shared)) volatile char kept[{lds}]; kept[0] = 1;" if lds else ""}
    }}"""
    for n, (vgpr, sgpr, lds, threads) in enumerate(KERNELS)
)


@pytest.mark.parametrize("chip", ["gfx906", "gfx908", "gfx1030", "gfx1100", "gfx1151", "gfx1201"])
def test_occupancy_is_what_llvm_reports(chip):
    path = hip.compile_text(TEXT, chip, ["-O3", "-nogpuinc"])
    command = [*hip.toolchain().device_command(chip), "-O3", "-nogpuinc", "-S", "-o", "-"]
    reported = re.findall(r"; Occupancy: (\d+)", run(*command, path.with_name("kernel.hip")))
    (code,) = codeobject.read(path)
    found = [figures.compiled(code, f"k{n}", kernel[-1]).waves for n, kernel in enumerate(KERNELS)]
    assert found == list(map(int, reported))


def test_the_table_has_stock_beside_ours():
    rows = [
        Row("run", "gfx906", Figures(12, 4.0, 61.27, 1.2), Figures(0, 2.5, 9.0, 1.0)),
        Row("only compiled", "gfx1030", None, Figures(0, 16.0)),
    ]
    assert table.section("A note.", rows).splitlines()[-2:] == [
        "| run | gfx906 | 61.3 → 9.0 | 12 → 0 | 4 → 2.5 | 1.20 → 1.00 |",
        "| only compiled | gfx1030 | - → - | - → 0 | - → 16 | - → - |",
    ]


@pytest.mark.parametrize("name", ON_THE_PAGE)
def test_writing_a_section_replaces_it_with_its_summary_and_keeps_the_others(name):
    page = rewritten(PAGE.read_text(), name, "New \\1.\n\n### Details\n\nLeft out.")
    assert f"<!-- counts: {name} -->\nNew \\1.\n<!-- end -->\n" in page
    assert page.count("<!-- end -->") == len(ON_THE_PAGE)
