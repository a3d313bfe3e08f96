"""A synthetic linear layer, and what float64 makes of it."""

import torch

from vllm_gfx_card.reference import normal


def operands(
    rows: int, width: int, batch: int, dtype: torch.dtype, padding: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Weights and activations. What pads their rows is NaN, so it must not reach a result."""
    weight, activations = (
        torch.nn.functional.pad(values, (0, padding), value=torch.nan).to(dtype)[:, :width]
        for values in (normal(rows, width, seed=1) * width**-0.5, normal(batch, width, seed=2))
    )
    return weight, activations


def assert_rounded_once(
    result: torch.Tensor, weight: torch.Tensor, activations: torch.Tensor, bias: torch.Tensor | None
) -> None:
    """Within half a unit in the last place, but for what summing in fp32 loses."""
    exact = activations.double() @ weight.double().T + (0 if bias is None else bias.double())
    lost = 1e-6 * float(activations.abs().max())
    torch.testing.assert_close(result.double(), exact, rtol=torch.finfo(weight.dtype).eps / 2, atol=lost)
