import pytest

from vllm_gfx_hardware import choice, tuning


@tuning.Setting
def waves(tokens, rows):
    return [4, 2] if tokens < 8 else [4, 8]


@pytest.fixture
def store(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "choices").write_text(text)
        monkeypatch.setenv(tuning.VARIABLE, str(tmp_path / "choices"))
        tuning.stored.cache_clear()
        tuning.use(None)

    yield write
    tuning.stored.cache_clear()
    tuning.use(None)


def test_a_choice_holds_for_its_shape_and_its_tokens_where_the_kernel_offers_it(store):
    store(tuning.dumps({tuning.Place(waves.name, 8, (64,)): "2"}))
    assert [waves(tokens, 64) for tokens in (4, 5, 7, 8, 9)] == [4, 2, 2, 4, 4]
    assert waves(5, 128) == 4
    assert tuning.offered[tuning.Place(waves.name, 16, (64,))] == ["4", "8"]


def test_choices_are_in_the_key_of_the_compile_cache(store):
    keys = set()
    for value in ("2", "4", "2"):
        store(tuning.dumps({tuning.Place(waves.name, 1, (64,)): value}))
        keys.add(choice.SWITCHES[tuning.VARIABLE]())
    assert len(keys) == 2


@pytest.mark.parametrize("text", ["", "[[1]]", "3", '[["a", 1, [[]], "2"]]'])
def test_a_damaged_file_leaves_the_defaults_with_a_note(store, text, monkeypatch):
    notes = []
    monkeypatch.setattr(tuning.logger, "warning", lambda *words: notes.append(words))
    store(text)
    assert waves(1, 64) == 4 and len(notes) == 1
