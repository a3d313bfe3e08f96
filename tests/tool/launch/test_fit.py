"""The memory that is taken, the context that fits, and the advice where the weights do not."""

import json
import re
from pathlib import Path

import pytest

from dev.fake_gpu.mock_host import GIB, MI50, RAPHAEL, RX_7900, STRIX_HALO, Card, put
from vllm_gfx.launch import memory, request
from vllm_gfx.trial.verdict import Verdict

SHARE, CACHE = "--gpu-memory-utilization", "--kv-cache-memory-bytes"
DENSE = {"num_attention_heads": 32, "num_key_value_heads": 8, "num_hidden_layers": 40, "head_dim": 128}
SPARSE = DENSE | {"num_experts": 128}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4}}
TOKEN_BYTES = 160 * 1024


@pytest.fixture(autouse=True)
def asked(answering):
    """A mock engine, for which the weights are as large as their file. test_trial.py has the real one."""

    def answer(question):
        words, path = request.parse([question.model, *question.flags], {}), Path(question.model)
        config, file = json.loads((path / "config.json").read_text()), path / "model.safetensors"
        if config.get("num_attention_heads", 1) % words.integer("--tensor-parallel-size", 1):
            return Verdict("the heads are not divisible", support="refused")
        count = words.world_size if "num_experts" in config else words.engine_size
        lengths = 1024, memory.named_length(words) or 2**20
        return Verdict(
            dtype="float16",
            is_recurrent="linear_num_key_heads" in config,
            state_bytes=100 * 2**20 if "linear_num_key_heads" in config else 0,
            weights_bytes=file.stat().st_size // count if file.exists() else None,
            host_bytes=config.get("table_gib", 0) * GIB,
            working_bytes=GIB,
            cache_bytes=[[length, length * TOKEN_BYTES // count] for length in lengths],
        )

    return answering(answer)


def hold(root, gib, pool="vram", minor=128):
    put(root / f"sys/class/drm/renderD{minor}/device/mem_info_{pool}_used", int(gib * GIB))
    return root


def test_the_context_is_what_the_weights_and_the_activations_leave(host, serve, folder):
    left = (32 * 0.92 - 20 - 1.5) * GIB
    assert serve(host(MI50), "gfx906", folder(DENSE, 20))["fit"]["context"] == pytest.approx(
        left / TOKEN_BYTES, abs=1
    )


@pytest.mark.parametrize(("length", "severity"), [("50k", None), ("60k", "warning"), ("64K", "error")])
def test_a_named_context_is_refused_only_where_it_surely_does_not_fit(host, serve, folder, length, severity):
    found = serve(host(MI50), "gfx906", folder(DENSE, 20), "--max-model-len", length)["findings"]
    assert [(each["id"], each["severity"]) for each in found] == [("context-too-long", severity)] * bool(
        severity
    )


def test_the_fullest_stage_of_a_pipeline_has_to_fit(host, serve, folder, answering):
    stages = [{"share": share, "working_bytes": GIB, "cache_bytes": [[1024, 2**20]]} for share in (0.7, 0.3)]
    answering(lambda _: Verdict(dtype="float16", weights_bytes=22 * GIB, stages=stages))
    error = serve(host(MI50, MI50), "gfx906", folder(DENSE), "-pp=2").finding("weights-too-large")
    assert "44.0 GiB" in error["message"] and "one stage's GPU gets 30.8 GiB" in error["message"]
    assert "VLLM_PP_LAYER_PARTITION" in error["fix"]


def test_weights_in_main_memory_have_to_fit_there(host, serve, folder):
    path = folder(DENSE | {"table_gib": 95}, 1)
    assert serve(host(MI50, memory_gib=128), "gfx906", path).ids("warning") == ["little-main-memory"]
    assert serve(host(MI50, memory_gib=256), "gfx906", path).ids("warning") == []


def test_a_verdict_is_kept_until_something_that_bears_on_it_changes(host, serve, folder, asked):
    root, path = host(MI50), folder(DENSE, 8)
    for words in ([], ["--port=1", "--api-key=secret", "--hf-token=secret", SHARE, "0.5"]):
        serve(hold(root, len(words)), "gfx906", path, *words, VLLM_API_KEY="secret")
    assert len(asked) == 1 and "secret" not in repr(asked)
    serve(root, "gfx906", path, "--dtype=float32")
    serve(root, "gfx906", path, VLLM_GFX_STOCK_GEMM="1")
    serve(host(RX_7900), "gfx1100", path)
    put(path / "generation_config.json", "{}")
    serve(root, "gfx906", path)
    assert len(asked) == 5


def test_try_says_what_was_wrong_with_a_name(run):
    assert "For RX 7900 XTX, write gfx1100" in run("try", "--target", "RX 7900 XTX", "a/b").text
    found = run("try", "--json", "--target", "gfx906", "a/b")
    assert (found.status, found["support"]) == (1, "unknown") and found["reason"].endswith(
        "not in the cache."
    )


def test_try_assumes_the_largest_card_unless_it_is_told_or_finds_one(host, run, folder):
    def memory(*words):
        found = run("try", "--json", folder(DENSE, 30), *words)
        return found["target"], round(found["memory_bytes"] / GIB / 0.92), found.status

    assert memory("--target", "GFX1100", "--sysroot", host()) == ("gfx1100", 48, 0)
    assert memory("--target", "gfx1100", "--memory", "20", "-tp", "2") == ("gfx1100", 40, 0)
    assert memory("--sysroot", host(RX_7900)) == ("gfx1100", 24, 1)


@pytest.mark.parametrize(
    ("config", "line", "fits"),
    [
        (DENSE, "", False),
        (DENSE, "-dp 2", False),
        (SPARSE, "-dp 2", True),
        (DENSE, "-tp 2", True),
        (DENSE, "-pp 2", True),
        (DENSE, f"-tp 2 {SHARE} 0.5", False),
        (DENSE, "--cpu-offload-gb 20", True),
        (DENSE, "--skip-model-check", True),
    ],
)
def test_weights_that_cannot_fit_are_refused(host, serve, folder, config, line, fits):
    plan = serve(host(MI50, MI50), "gfx906", folder(config, 40), *line.split())
    assert (plan.status, plan.ids("error")) == ((0, []) if fits else (1, ["weights-too-large"]))


def test_a_refusal_for_size_names_the_cards_recipe(host, serve, folder):
    fix = serve(host(MI50), "gfx906", folder(DENSE, 400)).finding("weights-too-large")["fix"]
    assert fix.endswith("Qwen3.6-35B-A3B-AWQ-4bit with --config daily")


def test_sizes_are_for_all_the_gpus(host, serve, folder, run):
    words = [folder(DENSE | {"model_type": "qwen3"}, 40), "-tp", "2"]
    fit = serve(host(MI50, MI50), "gfx906", *words)["fit"]
    assert (fit["weights_bytes"], fit["memory_bytes"]) == (40 * GIB, pytest.approx(64 * 0.92 * GIB))
    text = run("serve", "--dry-run", "--sysroot", host(MI50, MI50), "--targets", "gfx906", *words).text
    assert "Qwen3, 16-bit, computed in float16" in text and "40.0 GiB of weights, 58.9 GiB of memory" in text


@pytest.mark.parametrize(
    ("cards", "config", "gib", "advice"),
    [
        (1, DENSE, 40, ["4-bit", "--cpu-offload-gb 13"]),
        (1, DENSE | AWQ, 400, []),
        (2, DENSE | AWQ, 40, ["--tensor-parallel-size 2", "--cpu-offload-gb 13"]),
        (2, DENSE | AWQ, 100, []),
        (3, DENSE | AWQ, 75, ["--pipeline-parallel-size 3", "--cpu-offload-gb 48"]),
        (8, DENSE | AWQ, 150, ["--tensor-parallel-size 2", "--pipeline-parallel-size 3"]),
    ],
)
def test_the_advice_works_on_this_host(host, serve, folder, cards, config, gib, advice):
    root, path = host(*[MI50] * cards, RAPHAEL), folder(config, gib)
    fix = serve(root, "gfx906", path).finding("weights-too-large")["fix"]
    assert re.findall(r"4-bit|--\S+ \d+", fix) == advice
    for words in re.findall(r"pass ([^,;]*)", fix):
        followed = serve(root, "gfx906", path, *words.split())
        assert (followed.status, followed.ids("warning")) == (0, [])


def test_a_size_that_does_not_divide_the_heads(host, serve, folder):
    root, path = host(*[MI50] * 3), folder(DENSE, 1)
    fix = serve(root, "gfx906", path, "-tp", "3").finding("heads-do-not-divide")["fix"]
    assert fix == "# use --tensor-parallel-size 1 --pipeline-parallel-size 3"


def test_a_tight_fit_is_a_warning(host, serve, folder):
    assert serve(host(MI50), "gfx906", folder(DENSE, 29)).ids("warning") == ["little-room"]


def test_vllm_fits_the_context_unless_the_user_names_one(host, serve, tmp_path):
    put(tmp_path / "a.yaml", "max_model_len: 4096")
    assert serve(host(MI50), "gfx906").value("--max-model-len") == "auto"
    assert serve(host(MI50), "gfx906", "--max-model-len", "8k").value("--max-model-len") == "8k"
    assert serve(host(MI50), "gfx906", "--config", tmp_path / "a.yaml").value("--max-model-len") is None


def test_memory_that_another_program_holds_is_counted(host, serve, folder):
    idle, busy = hold(host(MI50), 0.01), hold(host(MI50), 12)
    assert serve(idle, "gfx906", folder(DENSE, 22)).value(SHARE) is None
    assert serve(hold(host(MI50), 1), "gfx906", folder(DENSE, 22)).value(SHARE) == "0.92"
    assert serve(busy, "gfx906", folder(DENSE, 8)).value(SHARE) == "0.60"
    assert serve(busy, "gfx906", folder(DENSE, 8), SHARE, "0.4").value(SHARE) == "0.4"
    error = serve(busy, "gfx906", folder(DENSE, 22)).finding("weights-too-large")
    assert "other programs" in error["message"] and "stop the programs" in error["fix"]


def test_the_busiest_gpu_sets_the_share(host, serve, folder):
    assert (
        serve(hold(host(MI50, MI50), 12, minor=129), "gfx906", folder(DENSE, 8), "-tp=2").value(SHARE)
        == "0.60"
    )


@pytest.mark.parametrize(("gib", "cache"), [(1.4, "4096M"), (10, "10240M"), (30, "16384M"), (None, "4096M")])
def test_an_integrated_gpu_takes_the_weights_and_a_bounded_cache(host, serve, folder, gib, cache):
    plan = serve(host(Card(110501, 0.5, gtt_gib=110)), "gfx1151", folder(DENSE, gib))
    assert plan.value(CACHE) == cache
    assert 0 < 110 * float(plan.value(SHARE)) - (gib or 0) - int(cache[:-1]) / 1024 < 4


def test_a_largest_share_is_a_ceiling_on_an_integrated_gpu_and_the_share_on_a_card(host, serve, folder):
    root, path, most = host(Card(110501, 0.5, gtt_gib=110)), folder(DENSE, 2), "--max-memory-share"
    assert serve(root, "gfx1151", path, most, "0.46")["argv"] == serve(root, "gfx1151", path)["argv"]
    assert serve(root, "gfx1151", path, most, "0.06").value(SHARE) == "0.06"
    assert serve(host(MI50), "gfx906", path, most, "0.46").value(SHARE) == "0.46"


def test_an_integrated_gpus_cache_gives_way_to_the_user(host, serve, folder):
    root, path = host(STRIX_HALO), folder(DENSE, 2)
    assert serve(root, "gfx1151", path, SHARE, "0.9").value(CACHE) is None
    assert serve(root, "gfx1151", path, CACHE, "1G").value(CACHE) == "1G"
    assert serve(root, "gfx1151", path, "--max-model-len", "128K").value(CACHE) == f"{21 * 1024}M"


def test_an_integrated_gpu_has_only_the_memory_that_the_desktop_leaves(host, serve, folder):
    assert serve(host(STRIX_HALO), "gfx1151", folder(DENSE, 40)).status == 0
    for root in (host(STRIX_HALO, memory_gib=64), hold(host(STRIX_HALO), 30, "gtt")):
        assert "offload" not in serve(root, "gfx1151", folder(DENSE, 40)).finding("weights-too-large")["fix"]


def test_a_recurrent_model_gets_as_many_requests_as_have_room(host, serve, folder):
    hybrid = folder(DENSE | {"linear_num_key_heads": 16}, 18)
    assert serve(host(MI50), "gfx906", hybrid).value("--max-num-seqs") == "45"
    assert serve(host(MI50), "gfx906", hybrid, "--max-num-seqs", "99").value("--max-num-seqs") == "99"
    assert serve(host(MI50), "gfx906", folder(DENSE, 18)).value("--max-num-seqs") is None


@pytest.mark.parametrize(("count", "severity"), [(100, None), (110, "warning"), (120, "error")])
def test_more_requests_than_have_room_for_their_states(host, serve, folder, count, severity):
    made = serve(
        host(MI50), "gfx906", folder(DENSE | {"linear_num_key_heads": 16}, 18), "--max-num-seqs", count
    )
    found = [(each["id"], each["severity"]) for each in made["findings"]]
    assert found == [("too-many-requests", severity)] * bool(severity)
