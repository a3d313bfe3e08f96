"""vLLM's attention layer with one argument at a time, on the backend that it chooses, against float64.

Triton's own interpreter runs the kernels, since it compiles nothing. A slow test runs gfx906's machine code.
"""

import importlib
import json
import tempfile
import traceback
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest
import torch
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from dev.fake_gpu import rocm_platform, triton_launch, triton_offline
from dev.setup import source
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import start_as_one_worker, vllm

HEADS, SIZE, SCALE, WINDOW = 2, 64, 0.2, 4
BLOCK = 48  # With 16 or 32, ROCM_ATTN would write its cache with a HIP operator.
LENGTHS = [(1, 9), (7, 12)]  # Each sequence's queries and keys.
SLOPES, SINKS, IMAGE, PREFIX = [0.5, 0.25], torch.tensor([1.0, 3.0]), (4, 10), 3
ROCM, TRITON, OURS = "ROCM_ATTN", "TRITON_ATTN", "ours"
WINDOWED, PACKED = {"per_layer_sliding_window": WINDOW}, "int4_per_token_head"
CHUNKS = WINDOWED | {"chunk_lookback": 1}
CLAMPED = WINDOWED | {"mm_prefix_clamp_sliding_window": True}
ENCODER = {"attn_type": "encoder_only"}


@dataclass(frozen=True)
class Case:
    layer: dict = field(default_factory=dict)
    causal: bool | tuple = True
    image: bool = False
    reference_window: int | None = None
    cache_type: str = "auto"
    shares_cache: bool = False
    output_scale: float | None = None
    backend: str | None = None


# Each case, its backend where ROCM_ATTN comes first, and its backend on gfx906.
APPLIED = {
    "plain": (Case(), ROCM, OURS),
    "window": (Case(WINDOWED), ROCM, OURS),
    "shared cache": (Case(shares_cache=True), ROCM, OURS),
    "soft cap": (Case({"logits_soft_cap": 1.5}), TRITON, OURS),
    "soft cap, though ROCM_ATTN is asked for": (Case({"logits_soft_cap": 1.5}, backend=ROCM), TRITON, OURS),
    "ALiBi": (Case({"alibi_slopes": SLOPES}), ROCM, TRITON),
    "ALiBi and a window": (Case(WINDOWED | {"alibi_slopes": SLOPES}), TRITON, TRITON),
    "ALiBi's root": (Case({"alibi_slopes": SLOPES, "use_alibi_sqrt": True}, backend=TRITON), TRITON, TRITON),
    "sinks": (Case({"sinks": SINKS}), TRITON, OURS),
    "chunks": (Case(CHUNKS), TRITON, TRITON),
    "not causal": (Case(causal=False), ROCM, OURS),
    "not causal, in a window": (Case(WINDOWED, causal=False), ROCM, OURS),
    "causal by sequence": (Case(causal=(True, False), backend=TRITON), TRITON, TRITON),
    "causal by sequence, in a window": (Case(WINDOWED, (True, False), backend=TRITON), TRITON, TRITON),
    "an image": (Case(image=True), TRITON, OURS),
    "an image in a window": (Case(CLAMPED, image=True), TRITON, OURS),
    "a reference window": (Case(reference_window=WINDOW), TRITON, TRITON),
    "an output scale": (Case(output_scale=0.5), ROCM, TRITON),
    "an encoder": (Case(ENCODER, causal=False), ROCM, TRITON),
    "an encoder's window": (Case(ENCODER | WINDOWED, causal=False), ROCM, TRITON),
    "an encoder's sinks": (Case(ENCODER | {"sinks": SINKS}, causal=False), TRITON, TRITON),
}
REFUSED = {
    "an encoder's soft cap": (Case(ENCODER | {"logits_soft_cap": 1.5}), "a soft cap"),
    "an encoder's ALiBi": (Case(ENCODER | {"alibi_slopes": SLOPES}), "ALiBi"),
    "ALiBi's root on ROCM_ATTN": (Case({"alibi_slopes": SLOPES, "use_alibi_sqrt": True}), "use_alibi_sqrt"),
    "causal by sequence on ROCM_ATTN": (Case(causal=(True, False)), "Use --attention-backend TRITON_ATTN"),
    "e5m2": (Case(cache_type="fp8_e5m2"), "use fp8"),
    "a soft cap in TurboQuant": (
        Case({"logits_soft_cap": 1.5}, cache_type="turboquant_4bit_nc"),
        "a soft cap",
    ),
    "ALiBi in TurboQuant": (Case({"alibi_slopes": SLOPES}, cache_type="turboquant_4bit_nc"), "ALiBi"),
    "chunks of a packed cache": (Case(CHUNKS, cache_type=PACKED), "chunks"),
    "an image in a packed cache": (Case(CLAMPED, image=True, cache_type=PACKED), PACKED),
    "a reference window in a packed cache": (Case(reference_window=WINDOW, cache_type=PACKED), PACKED),
}


def exact(case, query, key, value, causal):
    """One sequence, whose queries are its last tokens."""
    layer, keys = case.layer, torch.arange(len(key))
    queries = keys[-len(query) :, None]
    behind, window = queries - keys, layer.get("per_layer_sliding_window", len(key))
    scores = torch.einsum("qhd,kd->hqk", query.double(), key[:, 0].double()) * SCALE
    if cap := layer.get("logits_soft_cap"):
        scores = cap * (scores / cap).tanh()
    if "alibi_slopes" in layer:
        scores -= torch.tensor(SLOPES)[:, None, None] * behind.abs() ** (
            0.5 if "use_alibi_sqrt" in layer else 1
        )
    seen = (behind.abs() < window) & ((behind >= 0) | (not causal))
    if "chunk_lookback" in layer:
        seen &= queries // (window // 2) - keys // (window // 2) <= 1
    if case.reference_window:
        seen &= (keys < PREFIX) | (behind < case.reference_window)
    if case.image and len(query) > 1:
        inside = (keys >= IMAGE[0]) & (keys <= IMAGE[1])
        seen |= inside & inside[queries] & (behind < window)
    weights = scores.exp() * seen
    total = weights.sum(-1, keepdim=True) + (SINKS.exp()[:, None, None] if "sinks" in layer else 0)
    return torch.einsum("hqk,kd->qhd", weights / total, value[:, 0].double()) / (case.output_scale or 1)


@cache
def engine_config():
    configs = vllm("config")
    with configs.set_current_vllm_config(configs.VllmConfig()):
        start_as_one_worker("cpu")
    model = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "head_dim": SIZE}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(model | {"num_key_value_heads": 1}))
        model = configs.ModelConfig(folder, dtype="float16", skip_tokenizer_init=True, enforce_eager=True)
    return configs.VllmConfig(model_config=model)


def attention_layer(case, config):
    config.compilation_config.static_forward_context.clear()
    config.cache_config.cache_dtype = case.cache_type
    backends = vllm("v1.attention.backends.registry").AttentionBackendEnum
    config.attention_config.backend = case.backend and backends[case.backend]
    config.model_config.model_arch_config.rswa_window = case.reference_window
    vars(config.model_config)["is_mm_prefix_lm"] = case.image
    with vllm("utils.torch_utils").set_default_torch_dtype(torch.float16):
        return vllm("model_executor.layers.attention").Attention(
            HEADS, SIZE, SCALE, 1, cache_config=config.cache_config, prefix="layer", **case.layer
        )


def slots(keys):
    return torch.cat([BLOCK * (1 + row) + torch.arange(count) for row, count in enumerate(keys)])


def metadata(case, config, layer, lengths):
    queries, keys = zip(*lengths, strict=True)
    common = vllm("v1.attention.backend").CommonAttentionMetadata(
        query_start_loc=reference.starts(queries, "cpu"),
        query_start_loc_cpu=reference.starts(queries, "cpu"),
        seq_lens=torch.tensor(keys).int(),
        num_reqs=2,
        num_actual_tokens=sum(queries),
        max_query_len=max(queries),
        max_seq_len=max(keys),
        block_table_tensor=torch.tensor([[1, 0, 0], [2, 0, 0]]).int(),
        slot_mapping=slots(keys),
        causal=torch.tensor(case.causal) if isinstance(case.causal, tuple) else case.causal,
        mm_req_doc_ranges={0: [], 1: [IMAGE]} if case.image else None,
        rswa_prefix_lens=torch.tensor([PREFIX] * 2) if case.reference_window else None,
    )
    spec = vllm("v1.kv_cache_interface").AttentionSpec(
        block_size=BLOCK, num_kv_heads=1, head_size=SIZE, dtype=torch.float16
    )
    return layer.attn_backend.get_builder_cls()(spec, ["layer"], config, torch.device("cpu")).build(0, common)


def attend(case):
    """The backend that served the case, and its error."""
    config = engine_config()
    lengths = [(keys, keys) for _, keys in LENGTHS] if "attn_type" in case.layer else LENGTHS
    queries, keys = map(list, zip(*lengths, strict=True))
    query = reference.normal(sum(queries), HEADS, SIZE, seed=1).half()
    key, value = reference.normal(2, sum(keys), 1, SIZE, seed=2).half()
    with vllm("config").set_current_vllm_config(config):
        layer = attention_layer(case, config)
        step = metadata(case, config, layer, lengths)
    backend, out = layer.attn_backend.get_name(), torch.full_like(query, torch.nan)
    cache = torch.zeros((3, 2, BLOCK, SIZE) if backend == ROCM else (3, 1, BLOCK, 2 * SIZE)).half()
    layer.impl.do_kv_cache_update(layer, key, value, cache, slots(keys))
    new = [
        None
        if case.shares_cache
        else torch.cat([row[-n:] for row, n in zip(each.split(keys), queries, strict=True)])
        for each in (key, value)
    ]
    scale = case.output_scale and torch.tensor([case.output_scale])
    layer.impl.forward(layer, query, *new, cache, step, out, output_scale=scale)
    causal = case.causal if isinstance(case.causal, tuple) else [case.causal] * 2
    sequences = zip(query.split(queries), key.split(keys), value.split(keys), causal, strict=True)
    return backend, reference.error(out, torch.cat([exact(case, *each) for each in sequences]))


class ReachedOurs(Exception):
    """Our kernels have tests of their own."""


def rdna_decodes_a_scaled_output_with():
    """The HIP kernel takes heads of 128, blocks of 16, and three or more queries to a key."""
    ops, reached = vllm("v1.attention.ops.chunked_prefill_paged_decode"), []
    ops.ops.paged_attention_rocm = lambda *_, **__: reached.append("HIP")
    query, one = torch.zeros(1, 4, 128).half(), torch.ones(1)
    caches = torch.zeros(1, 1, 16, 16, 8).half(), torch.zeros(1, 1, 128, 16).half()
    batch = torch.zeros(1, 1).int(), torch.tensor([0, 1]).int(), one.int(), 1, 1, one, one
    for scale in (None, one):
        ops.chunked_prefill_paged_decode(
            query, None, None, query, "auto", *caches, *batch, output_scale=scale
        )
        reached.append("then")
    return reached


def rounds_queries():
    """With an fp8 cache: TRITON_ATTN's class, DiffKV's, and DASH's, which a model names past the registry."""
    backends, config = vllm("v1.attention.backends.registry").AttentionBackendEnum, engine_config()
    classes = [each.get_class() for each in (backends.TRITON_ATTN, backends.TRITON_ATTN_DIFFKV)]
    classes.append(vllm("model_executor.layers.dash_attention").DASHAttentionBackend)
    with vllm("config").set_current_vllm_config(config):
        layers = [attention_layer(Case({"attn_backend": each}, cache_type="fp8"), config) for each in classes]
    return [each.query_quant is not None for each in layers]


def mla_refusals():
    def refusal(impl, **argument):
        absent = dict.fromkeys(
            ("alibi_slopes", "sliding_window", "logits_soft_cap", "q_lora_rank", "kv_b_proj")
        )
        sizes = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "qk_head_dim": 192}
        arguments = {"kv_cache_dtype": "auto", "attn_type": "decoder", "kv_sharing_target_layer_name": None}
        with (
            vllm("config").set_current_vllm_config(engine_config()),
            pytest.raises(NotImplementedError) as error,
        ):
            impl(16, 576, SCALE, 1, v_head_dim=128, **absent | sizes | arguments | argument)
        return str(error.value)

    dense = vllm("v1.attention.backends.mla.triton_mla").TritonMLAImpl
    sparse = vllm("v1.attention.backends.mla.rocm_aiter_mla_sparse").ROCMAiterMLASparseImpl
    optional = {"alibi_slopes": [1.0] * 16, "sliding_window": WINDOW, "logits_soft_cap": 1.5}
    lacked = {dense: optional.keys() - {"sliding_window"}, sparse: optional}
    return [refusal(impl, **{name: optional[name]}) for impl, names in lacked.items() for name in names]


def outcomes(cases, others=(), compiled_for=None):
    def reach_ours(*_, **__):
        raise ReachedOurs

    def outcome(function, *arguments):
        try:
            return function(*arguments)
        except ReachedOurs:
            return OURS, 0
        except (NotImplementedError, ValueError) as error:
            return f"refused: {error}"
        except Exception:
            return traceback.format_exc()

    if compiled_for:
        triton_offline.install(compiled_for)
    else:  # Triton's own library was imported before TRITON_INTERPRET was set.
        JITFunction.__call__ = lambda self, *given, **named: InterpretedFunction(self.fn)(*given, **named)
    vllm("utils.torch_utils").PIN_MEMORY = False
    if vllm("platforms.rocm")._GCN_ARCH == "gfx906":
        importlib.import_module("vllm_gfx_kernels.attention.launch").attend = reach_ours
    with triton_offline.capture(triton_launch.execute) if compiled_for else nullcontext():
        found = {name: outcome(attend, case) for name, case in cases.items()}
        return found | {other.__name__: outcome(other) for other in others}


@cache
def on(gpu):
    listed = {"gfx90a": APPLIED | REFUSED, "gfx906": APPLIED, "gfx1201": {"plain": APPLIED["plain"]}}.get(
        gpu, {}
    )
    cases = {name: case for name, (case, *_) in listed.items()}
    others = [rounds_queries] if listed else [rdna_decodes_a_scaled_output_with, mla_refusals]
    return rocm_platform.run(
        source.patched([gpu]), gpu, outcomes, cases, others, env={"TRITON_INTERPRET": "1"}
    )


def assert_right(found, backend):
    assert not isinstance(found, str), found
    assert found[0] == backend
    assert found[1] < reference.limit(torch.float16)


@pytest.mark.parametrize("case", APPLIED)
def test_an_argument_is_applied(case):
    assert_right(on("gfx90a")[case], APPLIED[case][1])


@pytest.mark.parametrize("case", APPLIED)
def test_our_kernels_get_only_the_arguments_that_they_apply(case):
    assert_right(on("gfx906")[case], APPLIED[case][2])


@pytest.mark.parametrize("case", REFUSED)
def test_an_argument_that_nothing_applies_is_refused(case):
    found = on("gfx90a")[case]
    assert found[:8] == "refused:" and REFUSED[case][1] in found, found


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ("gfx906", [False] * 3),
        ("gfx90a", [False] * 3),
        pytest.param("gfx1201", [False, True, True], marks=pytest.mark.slow),
    ],
)
def test_queries_are_rounded_to_fp8_only_for_a_kernel_that_multiplies_in_it(gpu, expected):
    assert on(gpu)["rounds_queries"] == expected


def test_rdnas_hip_kernel_gets_no_output_scale():
    assert on("gfx1151")["rdna_decodes_a_scaled_output_with"] == ["HIP", "then", "then"]


def test_mla_refuses_what_it_lacks():
    found = on("gfx1151")["mla_refusals"]
    assert len(found) == 5 and all("alibi" in message.lower() for message in found), found


@pytest.mark.slow
def test_the_machine_code_applies_the_soft_cap_and_both_edges_of_a_window():
    cases = {ROCM: Case(WINDOWED, causal=False, backend=ROCM), TRITON: Case(WINDOWED, (False, False))}
    cases["soft cap"] = Case({"logits_soft_cap": 1.5}, backend=ROCM)
    found = rocm_platform.run(source.patched(["gfx906"]), "gfx906", outcomes, cases, (), "gfx906")
    for name, backend in {ROCM: ROCM, TRITON: TRITON, "soft cap": OURS}.items():
        assert_right(found[name], backend)
