"""The recorded cells spill only what docs/performance.md lists."""

import re

from dev.setup.workspace import ROOT
from vllm_gfx.models import cells


def exceptions():
    page = (ROOT / "docs/performance.md").read_text().partition("\n## Spills\n")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| `(\w+)` \| ([^|]+) \| (\d+) \|", page)
    return {kernel: (set(targets.split(", ")), int(most)) for kernel, targets, most in rows}


def test_the_page_lists_exactly_what_spills():
    found = {}
    for cell in cells.recorded().values():
        for kernel, count in map(str.split, cell.evidence.get("spills", ())):
            targets, most = found.get(kernel, (set(), 0))
            found[kernel] = {*targets, cell.target}, max(most, int(count))
    assert found == exceptions()
    assert max(most for _, most in found.values()) <= 100
