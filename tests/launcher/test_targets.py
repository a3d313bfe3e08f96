import pytest

from vllm_gfx import cli, targets


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("mi50", "gfx906"),
        ("MI-50 32GB", "gfx906"),
        ("AMD Instinct MI250X", "gfx90a"),
        ("mi300", "gfx942"),
        ("MI25", "gfx900"),
        ("Radeon Pro VII", "gfx906"),
        ("RX 7900 XTX", "gfx1100"),
        ("7900xtx", "gfx1100"),
        ("Navi 31 [Radeon RX 7900 XT/7900 XTX]", "gfx1100"),
        ("rx 6700 xt", "gfx1031"),
        ("Radeon AI PRO R9700", "gfx1201"),
        ("strix-halo", "gfx1151"),
        ("GFX90A", "gfx90a"),
        ("AMD Ryzen 7 7840HS w/ Radeon 780M Graphics", "gfx1103"),
        ("AMD Ryzen 7 6800H with Radeon Graphics", ""),
        ("Ryzen 5 7600X", ""),
        ("mi500", ""),
        ("RX 6800M", ""),
        ("RTX 4090", ""),
        ("xt", ""),
        ("[/]", ""),
    ],
)
def test_what_is_my_card(typed, expected):
    assert [chip.name for chip in targets.search(typed)] == expected.split()


def test_every_product_finds_its_own_chip():
    for chip in targets.chips().values():
        assert all(targets.search(product) == [chip] for product in chip.products), chip.name
        assert chip.compatible in (None, *targets.gpu_targets())


def test_the_command(run):
    assert all(name in run("targets").text for name in targets.table())
    assert [entry["name"] for entry in run("targets", "--json")["targets"]] == list(targets.table())
    assert "nix run .#serve-gfx1030" in run("targets", "RX", "6600").text
    assert run("targets", "Voodoo", "2").status == 1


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
