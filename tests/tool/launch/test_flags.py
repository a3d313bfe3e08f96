"""vLLM's flags pass through, and are understood. tests/engine compares the reading with vLLM's own parser."""

import shlex

import pytest

from dev.fake_gpu.mock_host import MI50
from vllm_gfx.launch.exposure import GUARD

SECRET = "s3cr3t-mock"
FITTED = ["--max-model-len", "auto"]
BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(12))
GUARDED = ["--middleware", GUARD]


@pytest.fixture
def root(host):
    return host(*[MI50] * 4)


@pytest.mark.parametrize(
    "line",
    [
        "m --tensor-parallel-size 2",
        "m --tensor_parallel_size=2",
        "m --tensor-parallel 2",
        "m -tp=2",
        "m -tp 4 -tp 2",
        "-tp 2 m",
        "--enforce-eager m -tp 2",
        "-tp 2 --model m",
        "m -O3 -dph -cc.cudagraph_mode=NONE -tp 2 --max-model-len -1",
        """m --hf-overrides '{"a": "--host -tp 4", "b":[1]}' -tp 2 --chat-template '-tp 4'""",
        "m --speculative-config.tensor_parallel_size 4 --a-later-flag x y -tp 2",
    ],
)
def test_every_spelling(root, serve, line):
    plan = serve(root, "gfx906", *shlex.split(line))
    assert (plan.indices, plan["model"]) == ([0, 1], "m")
    fitted = [] if "--max-model-len" in line.replace("_", "-") else FITTED
    assert plan["argv"] == ["vllm", "serve", *shlex.split(line), *fitted, "--host", "127.0.0.1", *GUARDED]


def test_the_default_model(root, serve):
    assert serve(root, "gfx906", "--dtype", "half", VLLM_GFX_DEFAULT_MODEL="a/b")["argv"][2:4] == [
        "a/b",
        "--dtype",
    ]


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_config_file(root, serve, tmp_path, start):
    path = tmp_path / "serve.yaml"
    path.write_bytes(
        f"{start}model: m\r\ntensor_parallel_size: 4\r\nhost: 0.0.0.0\r\napi-key: {SECRET}\r\n".encode()
    )
    for words in (["--config", path], [f"--config={path}"]):
        plan = serve(root, "gfx906", *words)
        assert plan["argv"] == ["vllm", "serve", "--config", str(path), *FITTED, *GUARDED]
        assert (len(plan.indices), plan["model"], plan.ids("warning")) == (
            4,
            "m",
            [],
        ) and SECRET not in plan.text
    assert serve(root, "gfx906", "other", "-tp", "2", "--config", path).indices == [0, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "flag: value"),
        (f"api-key: [{SECRET}".encode(), "line 1"),
        (b"\xff\xfe", "UTF-8"),
        (b"enforce-eager: 'true'", "true or false"),
        (b"port: [1, 2]", "one value"),
        (b"1: 2", "flag: value"),
        (f"api-key: !!int {SECRET}".encode(), "not valid YAML"),
        (b"hf-overrides: {day: 2026-01-01}", "quotes"),
        (b"a: " + b"[" * 100_000, "nested"),
        (b"a: &a [*a]", "nested"),
        (b"a: " + b"x" * 300_000, "256 KiB"),
        (BOMB.encode(), "256 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_file(root, serve, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.yaml").write_bytes(content)
    outcome = serve(root, "gfx906", "--config", tmp_path / "bad.yaml")
    assert outcome.status == 2 and cause in outcome.text and SECRET not in outcome.text


def test_a_file_with_no_end_is_refused(root, serve, tmp_path):
    (tmp_path / "endless.yaml").symlink_to("/dev/zero")
    assert "256 KiB" in serve(root, "gfx906", "--config", tmp_path / "endless.yaml").text


@pytest.mark.parametrize(
    "line",
    [
        "-tp two",
        "-tp 0",
        "-tp",
        "--port 70000",
        "--config",
        "--config a.json",
        "--device-ids 0,0",
        "-cc.mode",
        "--served-model-name a mock/model",
    ],
)
def test_wrong_calls(root, serve, line):
    assert serve(root, "gfx906", *line.split()).status == 2


@pytest.mark.parametrize(
    "line",
    [
        "--api-key first SECRET",
        "--api_key=SECRET",
        "--api-k SECRET",
        "--api-key -SECRET",
        "--apikey SECRET",
        "--hf-token SECRET",
        "--hf-tok=SECRET",
        """--kv-transfer-config '{"extra": [{"access_token": "SECRET"}]}'""",
        """--kv-transfer-config '{"password": "SECRET"'""",
        "--model-loader-extra-config.s3_secret_access_key SECRET",
        "--otlp-traces-endpoint https://user:SECRET@traces.example/",
        "https://models.example/m?signature=SECRET",
    ],
)
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_no_secret_is_printed(root, run, line, form):
    words = shlex.split(line.replace("SECRET", SECRET))
    env = {"HF_TOKEN": SECRET, "VLLM_API_KEY": SECRET}
    outcome = run("serve", "--dry-run", *form, "--sysroot", root, "--targets", "gfx906", *words, **env)
    assert SECRET not in outcome.text
    assert (
        "empty or null" in outcome.text
        if " -SECRET" in line
        else outcome.status == 0 and "***" in outcome.text
    )


@pytest.mark.parametrize(
    "name", ["--host", "--port", "--config", "HSA_OVERRIDE_GFX_VERSION", "HIP_VISIBLE_DEVICES"]
)
def test_nor_is_one_in_a_value_that_is_refused(root, serve, name):
    value = f"https://user:{SECRET}@models.example/"
    outcome = serve(root, "gfx906", name, value) if name[0] == "-" else serve(root, "gfx906", **{name: value})
    assert outcome.status and SECRET not in outcome.text and "***" in outcome.text


def test_doctor_is_fit_to_paste(root, run):
    env = {
        "HF_TOKEN": SECRET,
        "NCCL_SOME_TOKEN": SECRET,
        "HIP_PATH": f"/home/{SECRET}",
        "HSA_TOOLS_LIB": f"/home/{SECRET}/lib.so",
        "ROCR_VISIBLE_DEVICES": "GPU-0123456789abcdef",
        "NCCL_DEBUG": "[b]INFO",
    }
    report = run("doctor", "--sysroot", root, "--targets", "gfx906", **env).text
    assert SECRET not in report and "[b]INFO" in report and "\x1b" not in report
    assert "no GPU is visible" in report and "0123456789" not in report


def test_a_flag_and_its_value_in_one_word(root, serve):
    outcome = serve(root, "gfx906", "m", f"--api-key {SECRET}")
    assert outcome.status == 2 and "came as one word" in outcome.text and SECRET not in outcome.text


def test_a_false_setting_takes_effect(host, serve, tmp_path):
    (config := tmp_path / "a.yaml").write_text("enforce-eager: false\nenable_prefix_caching: false\n")
    argv = serve(host(), "cpu", "--config", config, "--enable-prefix-caching")["argv"]
    assert "--no-enforce-eager" in argv and not {"--enforce-eager", "--no-enable-prefix-caching"} & set(argv)


def test_the_cpu_engines_defaults_give_way(host, serve):
    small = serve(host(memory_gib=8), "cpu")
    assert " ".join(small["argv"][3:]).startswith(
        "--kv-cache-memory-bytes 512M --max-model-len auto --enforce-eager"
    )
    words = ["m", "--device-memory-utilization", "0.1", "--max_model_len=64", "-O1", "--host", "localhost"]
    plan = serve(host(), "cpu", *words, VLLM_CPU_OMP_THREADS_BIND="0-3")
    assert plan["argv"][2:] == [*words, *GUARDED] and "VLLM_CPU_OMP_THREADS_BIND" not in plan["env"]


def test_the_cpu_engine_has_a_worker_process_only_for_several_ranks_or_pinned_threads(host, serve):
    def has_none(*words, **env):
        return serve(host(), "cpu", "m", *words, **env)["env"].get("VLLM_ENABLE_V1_MULTIPROCESSING") == "0"

    assert has_none() and not has_none("-tp", "2") and not has_none(VLLM_CPU_OMP_THREADS_BIND="0-3")
