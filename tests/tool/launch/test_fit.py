"""The size of the weights, the memory that is taken, and the advice where they do not fit."""

import re

import pytest

from dev.fake_gpu.made_up_host import GIB, MI50, RAPHAEL, RX_7900, STRIX_HALO, Card, put

SHARE, CACHE = "--gpu-memory-utilization", "--kv-cache-memory-bytes"
DENSE = {"num_attention_heads": 32, "num_key_value_heads": 8, "num_hidden_layers": 40, "head_dim": 128}
SPARSE = DENSE | {"num_experts": 128}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4}}
SHARDS = {f"model-0000{n}-of-00002.safetensors": 2 for n in (1, 2)}
INDEX = {"model.safetensors.index.json": {"weight_map": dict(enumerate(SHARDS))}}
HALF = dict([*SHARDS.items()][:1])


def hold(root, gib, pool="vram", minor=128):
    put(root / f"sys/class/drm/renderD{minor}/device/mem_info_{pool}_used", int(gib * GIB))
    return root


@pytest.mark.parametrize(
    ("files", "gib"),
    [
        (SHARDS | {"pytorch_model.bin": 8, "original/model.safetensors": 8, "a.gguf": 1}, 4),
        (SHARDS | INDEX | {"spare.safetensors": 1}, 4),
        (SHARDS | INDEX | {"consolidated.safetensors": 3}, 3),
        ({"pytorch_model.bin": 5, "optimizer.bin": 9}, 5),
        (
            HALF
            | {"model.safetensors.index.json": {"weight_map": {"a": "b"}, "metadata": {"total_size": GIB}}},
            1,
        ),
        (HALF | INDEX, None),
        (HALF, None),
        ({"model.safetensors": "version https://git-lfs.github.com/spec/v1"}, None),
        ({}, None),
    ],
)
def test_the_weights_are_the_files_that_vllm_loads(host, serve, folder, files, gib):
    plan = serve(host(MI50), "gfx906", folder(DENSE, files=files))
    assert plan["fit"]["weights_bytes"] == (gib and gib * GIB)
    assert plan.status == 0 and ("fit-not-checked" in plan.ids("info")) == (gib is None)


def test_weights_count_in_the_type_that_they_are_loaded_in(host, serve, folder):
    def size(config, *words):
        return serve(host(RX_7900), "gfx1100", folder(config, 4), *words)["fit"]["weights_bytes"]

    assert size({"dtype": "float32"}) == 2 * GIB
    assert size({"dtype": "bfloat16"}, "--dtype", "float32") == 8 * GIB
    assert size({"dtype": "float32"} | AWQ) == 4 * GIB
    assert size({}, "--quantization", "experts_int8") is None


@pytest.mark.parametrize(
    ("config", "line", "fits"),
    [
        (DENSE, "", False),
        (DENSE, "-dp 2", False),
        (SPARSE, "-dp 2", True),
        (DENSE, "-tp 2", True),
        (DENSE, "-pp 2", True),
        (DENSE, f"-tp 2 {SHARE} 0.5", False),
        (DENSE, "-tp 2 --dtype float32", False),
        (DENSE, "--cpu-offload-gb 20", True),
        (DENSE, "--skip-model-check", True),
    ],
)
def test_weights_that_cannot_fit_are_refused(host, serve, folder, config, line, fits):
    plan = serve(host(MI50, MI50), "gfx906", folder(config, 40), *line.split())
    assert (plan.status, plan.ids("error")) == ((0, []) if fits else (1, ["weights-too-large"]))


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
    hybrid = folder({"text_config": DENSE | {"linear_num_key_heads": 16}}, 18)
    assert serve(host(MI50), "gfx906", hybrid).value("--max-num-seqs") == "45"
    assert serve(host(MI50), "gfx906", hybrid, "--max-num-seqs", "99").value("--max-num-seqs") == "99"
    assert serve(host(MI50), "gfx906", folder(DENSE, 18)).value("--max-num-seqs") is None
