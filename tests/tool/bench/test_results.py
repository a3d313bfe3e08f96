"""The files in released/ are the first release's, and must open forever.

Its results are from a real run on the CPU engine, with a mock host.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from vllm_gfx.bench import results, suite
from vllm_gfx.bench.schema import Invalid

SAMPLE = Path(__file__).with_name("released") / "results.json"


def holds(whole, part):
    """Whether `whole` has all of `part`, and perhaps more keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return (
        all(holds(*pair) for pair in zip(whole, part, strict=True))
        if isinstance(part, list)
        else whole == part
    )


def test_format_1_opens_and_is_written_back_with_nothing_lost(tmp_path):
    opened = results.load(SAMPLE)
    assert opened.case("smollm2").runs[0].accuracy.samples == 24
    assert opened.case("smollm2-ngram").runs[0].speed.acceptance_length > 1
    results.save(opened, tmp_path / "copy")
    assert holds(json.loads((tmp_path / "copy").read_text()), json.loads(SAMPLE.read_text()))


def test_a_released_suite_means_what_it_did():
    cases = suite.load(SAMPLE.parent, {"MODEL": "/models/a"})
    stored = json.loads(SAMPLE.with_name("settings.json").read_text())
    assert [case.settings() for case in cases] == stored, "a stored result would no longer resume"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_added_keys_and_another_editor_change_nothing(tmp_path, encoding):
    text = SAMPLE.read_text().replace('"started":', '"later": [], "started":')
    (tmp_path / "copy").write_text(text, encoding, newline="\r\n")
    assert results.load(tmp_path / "copy") == results.load(SAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2"),
        ('"format": 1', '"version": 1', "no format number"),
        ('"cases": [', '"cases": ', "not a result file"),
        ('"host"', '"guest"', "host: is needed"),
        ('"ttft_ms": ', '"ttft_ms": -', r"cases\[0\].runs\[0\].speed.ttft_ms: must be"),
        ('"runs": [', '"runs": [3, ', r"runs\[0\]: must be a table"),
    ],
)
def test_a_damaged_file_gets_a_message(tmp_path, old, new, message):
    (tmp_path / "copy").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(Invalid, match=f"copy: .*{message}"):
        results.load(tmp_path / "copy")


def test_a_save_that_fails_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    old = results.load(SAMPLE)
    results.save(old, tmp_path / "file")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        results.save(replace(old, cases=[]), tmp_path / "file")
    assert [results.load(file) for file in tmp_path.iterdir()] == [old]
