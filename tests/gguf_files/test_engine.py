"""llama.cpp's files through the whole engine, with the kernels interpreted, against llama.cpp's log-probabilities."""

import importlib
import multiprocessing
from dataclasses import asdict, replace
from pathlib import Path

import gguf
import pytest
import torch
import torch.distributed

from dev.fake_gpu import interpreted, rocm_platform
from dev.whole_model import llama_cpp
from vllm_gfx.trial.fake_gpu import ranks
from vllm_gfx_hardware import choice, targets

pytestmark = [pytest.mark.slow, pytest.mark.network]
MEDIAN, WORST, IN_16_BITS = 0.06, 0.25, 0.1
"""Both sides round activations to 8 bits, each in its own groups. A 16-bit file gets a tenth of that."""
TOKENS = 2


@pytest.fixture(scope="module")
def made():
    """In a fork, since transformers must not be imported before the fake GPU has provided torchvision."""
    for name in rocm_platform.SHARED_IMPORTS:
        importlib.import_module(name)
    return Path(
        rocm_platform.forked(lambda: str(importlib.import_module("dev.whole_model.gguf_models").made()))
    )


class Pair(ranks.Group):
    """Two processes, which exchange tensors through Gloo."""

    def all_reduce(self, tensor):
        torch.distributed.all_reduce(total := tensor.clone())
        return total

    def all_gather(self, tensor, dim=-1):
        torch.distributed.all_gather(parts := [tensor.clone(), tensor.clone()], tensor.contiguous())
        return torch.cat(parts, dim)


def as_one_of_two(rank, folder):
    def join(*_):
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
        Pair.rank_in_group = rank
        ranks.share(Pair(2))

    ranks.join = join
    return {"tensor_parallel_size": 2, "distributed_executor_backend": "uni"}


def matches(file, reference, target, scratch, gpus=1, prompt=9, **options):
    """`reference` is the file that llama.cpp runs. Returns the kernels that ran."""
    with llama_cpp.serving(reference) as server:
        wanted = server.answer([32 + n * n * 37 % 480 for n in range(prompt)], TOKENS)
    folder, tally = llama_cpp.unpacked(file, scratch, "--language-model-only"), interpreted.Tally()

    def answer(rank):
        layout = as_one_of_two(rank, scratch) if gpus > 1 else {}
        with interpreted.start(
            folder, target, prompt + 2 * TOKENS, tally, max_logprobs=-1, dtype="float16", **layout, **options
        ) as llm:
            tally.clear()
            return interpreted.answer(llm, wanted.prompt, TOKENS, 512)

    def child():
        if gpus > 1:
            multiprocessing.get_context("fork").Process(target=answer, args=[1], daemon=True).start()
        return asdict(llama_cpp.compare([wanted], [answer(0)])) | {"launches": tally.launches}

    found = rocm_platform.forked(child)
    print(f"{file} as {target}: median error {found['median']:.1e} and worst {found['worst']:.1e}")
    share = IN_16_BITS if "F16" in file.name else 1
    assert found["compared"] >= 20 and found["median"] < MEDIAN * share and found["worst"] < WORST * share
    return found["launches"]


@pytest.mark.parametrize(
    "name",
    ["llama", "mistral", "qwen2.5", "qwen3", "qwen3-moe", "qwen3.5-moe", "gemma4-per-layer", "gpt-oss"],
)
def test_a_model_matches_llama_cpp(name, made, target, tmp_path):
    """tests/nvidia has every family, and images."""
    file = made / name / "model.gguf"
    launches = matches(file, file, target, tmp_path)
    assert ("gfx_quantized_few" in launches, "mul_mat_vec_q" in launches) == (
        is_ours := choice.GGUF.is_for(targets.table()[target]),
        not is_ours,
    )


@pytest.mark.parametrize("name", ["llama", "gpt-oss"])
def test_the_plugins_kernels_can_take_over(name, made, tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "GGUF", replace(choice.GGUF, rule=lambda _: False))
    file = made / name / "model.gguf"
    launches = matches(file, file, "gfx906", tmp_path)
    assert "mul_mat_vec_q" in launches and "gfx_quantized_few" not in launches


@pytest.mark.parametrize(
    ("name", "options"),
    [("qwen3.5", {}), ("qwen3-moe", {}), ("qwen3-moe", {"enable_expert_parallel": True}), ("gpt-oss", {})],
)
def test_two_gpus_share_the_weights(name, options, made, tmp_path):
    """In each of these, an even share of some row would cut a block."""
    matches(made / name / "model.gguf", made / name / "model.gguf", "gfx906", tmp_path, gpus=2, **options)


@pytest.mark.parametrize(
    ("name", "mix", "types"),
    [
        ("qwen2.5", "F16", []),
        ("qwen3.5-moe", "F16", []),
        ("gpt-oss", "F16", []),
        ("qwen3-moe", "Q4_K_M", ["attn_q=q3_k", "attn_k=bf16", "ffn_gate_exps=iq3_s", "token_embd=q2_k"]),
        ("qwen3-moe", "Q4_K_M", ["ffn_down_exps=f16"]),
    ],
)
def test_a_file_may_mix_any_types(name, mix, types, made, tmp_path):
    options = (word for each in types for word in ("--tensor-type", each))
    file = llama_cpp.quantise(made / name / "exact/model-F32.gguf", tmp_path / f"{mix}.gguf", mix, *options)
    assert any("mul_mat" in each for each in matches(file, file, "gfx906", tmp_path)) == (len(types) > 1)


def test_an_mtp_head_drafts(made, tmp_path):
    file, drafts = made / "qwen3.5-moe/model.gguf", {"method": "mtp", "num_speculative_tokens": 1}
    launches = [matches(file, file, "gfx906", tmp_path, speculative_config=each) for each in (None, drafts)]
    assert launches[1]["gfx_attention"] > launches[0]["gfx_attention"]


def rewritten(source, file, without="", **options):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(file, reader.fields["general.architecture"].contents(), **options)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for each in reader.tensors:
        if each.name != without:
            writer.add_tensor(each.name, each.data, raw_dtype=each.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return min(file.parent.glob("*.gguf"))


def test_a_model_may_be_split_over_files(made, tmp_path):
    first = rewritten(whole := made / "qwen3/model.gguf", tmp_path / "a.gguf", split_max_tensors=10)
    assert "-of-" in first.name and matches(first, whole, "gfx906", tmp_path)


def test_gates_and_values_of_experts_may_be_one_tensor(made, tmp_path):
    file = llama_cpp.quantise(made / "qwen3.5-moe/exact/fused.gguf", tmp_path / "a.gguf", "Q8_0")
    assert matches(file, file, "gfx906", tmp_path)


@pytest.mark.parametrize(
    "tensor",
    ["blk.0.attn_k.weight", "blk.0.attn_output.weight", "blk.0.ffn_up_exps.weight", "output_norm.weight"],
)
def test_a_file_that_lacks_a_tensor_does_not_start(tensor, made, tmp_path):
    whole = made / "qwen3-moe/model.gguf"
    with pytest.raises(rocm_platform.ChildFailed, match="not initialized from checkpoint"):
        matches(rewritten(whole, tmp_path / "a.gguf", tensor), whole, "gfx906", tmp_path)
