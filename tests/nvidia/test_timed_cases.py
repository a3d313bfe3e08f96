"""The cases that `check-<target>` times can be captured in a graph and replayed. Their times mean nothing here."""

import json
import pkgutil
import sys

import pytest

from vllm_gfx_card import timed


@pytest.mark.parametrize("path", [module.name for module in pkgutil.iter_modules(timed.__path__)])
def test_every_case_of_ours_gets_a_time(path, run_as, tmp_path):
    file = tmp_path / "times"
    done = run_as("gfx906", sys.executable, "-m", "vllm_gfx_card.stopwatch", f"{timed.__name__}.{path}", file)
    assert done.returncode == 0, done.stdout[-8000:]
    outcomes = dict(map(json.loads, file.read_text().splitlines()))
    errors = {case: outcome for case, outcome in outcomes.items() if isinstance(outcome, str)}
    assert outcomes and not errors, errors
