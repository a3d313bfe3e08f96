"""VLLM_GFX_INT8_PREFILL: its two kernels against float64, and what it costs."""

import pytest
import torch

from dev.audit.hip_budgets import leeway
from dev.fake_gpu import hip_host
from dev.setup import small_models
from dev.setup.workspace import ROOT
from gpu_kernels.products import assert_close, each_dtype, held, integers, tiles_of
from vllm_gfx_card.quantized_weights import Kind, matrix
from vllm_gfx_card.reference import in_int8, normal
from vllm_gfx_hardware import targets

both_chips = pytest.mark.also_for("gfx1030")


def rounded(target, x):
    """The kernel's two results, and the values that they stand for."""
    values, scales = hip_host.call("to_bytes", x, target=target).result
    in_order = values.unflatten(1, (-1, 2, 4)).mT.flatten(1)
    return (values, scales), in_order.double() * scales.double().repeat_interleave(32, 1)


def multiply(target, weights, x, choices, factors=None, expert_map=None, bias=None):
    experts = len(weights.values if expert_map is None else expert_map)
    operands = *weights.on().operands(), bias, choices, factors, *tiles_of(choices, experts, expert_map)
    return hip_host.call("quantized_grouped_byte_gemm", *x, *operands, target=target)


def check(target, weights, x, choices, factors=None, expert_map=None, bias=None):
    """Nothing is rounded but the activations and the result."""
    given, inputs = rounded(target, x)
    call = multiply(target, weights, given, choices, factors, expert_map, bias)
    local = held(choices, len(weights.values), expert_map)
    shares = ((local >= 0) * (1 if factors is None else factors.flatten().double()))[:, None]
    chosen, inputs = weights.exact()[local], inputs.repeat_interleave(len(local) // len(x), dim=0)[..., None]
    exact = (chosen @ inputs)[..., 0] + (0 if bias is None else bias[local])
    sizes = (chosen.abs() @ inputs.abs())[..., 0] * shares.abs()
    assert_close(call.result.flatten(0, 1), exact * shares, sizes, False)
    assert call.result.dtype == x.dtype
    return call


@both_chips
@each_dtype
def test_each_activation_gets_its_nearest_step(chip, dtype):
    sizes = [0, 1e-6, 1, 1e4] if dtype == torch.float16 else [0, 1e-25, 1, 1e37]
    x = (normal(4, 2080, seed=1) * torch.tensor(sizes)[:, None]).to(dtype)
    steps = x.double().unflatten(1, (-1, 32)).abs().amax(-1).repeat_interleave(32, 1) / 127
    found = rounded(chip, x)[1]
    assert ((found - x.double()).abs() <= 0.5001 * steps).all()
    assert ((found - in_int8(x)).abs() > 0.01 * steps).double().mean() < 0.01  # Only at a tie.


@both_chips
@pytest.mark.parametrize(
    ("inputs", "group", "zeros", "dtype"),
    [(160, 32, True, torch.float16), (256, 128, False, torch.float16), (96, -1, True, torch.bfloat16)],
)
def test_tiles_with_every_argument(chip, inputs, group, zeros, dtype):
    """One expert fills two tiles, and one is elsewhere."""
    choices, weights = (
        integers([[1, 0], [2, 1]] * 10),
        matrix(2, 260, inputs, group=group, zeros=zeros, dtype=dtype),
    )
    x, bias = normal(20 if zeros else 40, inputs, seed=1).to(dtype), normal(2, 260, seed=3).to(dtype)
    check(chip, weights, x, choices, normal(20, 2, seed=2), integers([-1, 1, 0]), bias)


def test_a_token_of_nans_stays_so_and_leaves_the_others_alone(chip):
    weights, x = matrix(1, 16, 160, group=32, zeros=True), normal(3, 160, seed=1).half()
    clean = multiply(chip, weights, rounded(chip, x)[0], integers([[0]] * 3)).result
    x[0, 3] = torch.nan
    spoiled = multiply(chip, weights, rounded(chip, x)[0], integers([[0]] * 3)).result
    assert torch.equal(spoiled[1:], clean[1:]) and spoiled[0].isnan().all()


def test_other_formats_and_other_activations_are_refused():
    x, choices = rounded("gfx906", torch.ones(1, 64).half())[0], integers([[0]])
    with pytest.raises(RuntimeError, match="4-bit integers"):
        multiply("gfx906", matrix(1, 4, 64, group=32, kind=Kind.INT8), x, choices)
    with pytest.raises(RuntimeError, match="x must be contiguous Char"):
        multiply("gfx906", matrix(1, 4, 64, group=32), (x[0].half(), x[1]), choices)


@both_chips
def test_a_lane_makes_two_multiply_adds_an_instruction(chip):
    if not (gpu := targets.table()[chip]).lacks_matrix_unit:
        pytest.skip(f"{chip} leaves a prefill of integers to Triton")
    weights = matrix(1, 256, 2048, group=128, zeros=True)
    call = check(chip, weights, normal(16, 2048, seed=1).half(), integers([[0]] * 16))
    assert 16 * weights.values.numel() / (gpu.wave * call.counts.vector_instructions) >= 2 / leeway()


@pytest.mark.slow
@pytest.mark.network
def test_smollm2s_perplexity_hardly_moves():
    """It has no experts, so the inputs of its MLPs' projections are rounded."""
    import transformers

    name = small_models.download()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    tokens = torch.tensor(
        [transformers.AutoTokenizer.from_pretrained(name).encode((ROOT / "LICENSE").read_text())[:1024]]
    )
    before = float(model(tokens, labels=tokens).loss.exp())
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and ".mlp." in name:
            layer.register_forward_pre_hook(lambda _, inputs: in_int8(inputs[0]).float())
    after = float(model(tokens, labels=tokens).loss.exp())
    print(f"perplexity {before:.3f}, and {after:.3f} with activations in 8 bits")
    assert before != after < 1.01 * before
