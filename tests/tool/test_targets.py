import json

import pytest
from click.testing import CliRunner

from vllm_gfx import cli
from vllm_gfx_hardware import targets


def test_the_command():
    def run(*words):
        return CliRunner().invoke(cli.main, ["targets", *words], catch_exceptions=False)

    assert all(name in run().output for name in targets.table())
    assert [entry["name"] for entry in json.loads(run("--json").output)["targets"]] == list(targets.table())
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0.\n  nix run .#serve-gfx1030" in run("RX", "6600").output
    assert run("Voodoo", "2").exit_code == 1


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("do", "plain,doctor"),
        ("serve --dry", "plain,--dry-run"),
        ("serve a/b -tp 2 --max-model-l", "plain,--max-model-len"),
        ("doctor --targets gfx906,gfx103", "plain,gfx906,gfx1030"),
        ("audit --targets gfx94", "plain,gfx942"),
        ("targets gfx94", "plain,gfx942"),
        ("smoke --targ", "plain,--targets"),
        ("smoke --max-model-l", "plain,--max-model-len"),
        ("serve --config rec", "file,rec"),
        ("compare a.js", "file,a.js"),
    ],
)
def test_shell_completion(monkeypatch, capsys, line, expected):
    monkeypatch.setenv("_VLLM_GFX_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"vllm-gfx {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    with pytest.raises(SystemExit):
        cli.main(prog_name="vllm-gfx")
    assert capsys.readouterr().out.split() == [expected]
