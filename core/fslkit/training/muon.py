"""Muon (Jordan et al., 2024), with its update scaled to AdamW's RMS (Liu et al., 2025).

torch's Muon takes no convolution filters, and timm has none in 1.0.20. Both always orthogonalise in bfloat16, which is
slow on a CPU without bfloat16 instructions.
"""

from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ADAMW_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised. A filter `[O, I, H, W]` is treated as an `[O, I * H * W]` matrix.

    Each group has `lr`, which may be a tensor, `momentum`, `weight_decay`, `newton_schulz_steps` and `dtype`.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if (gradient := parameter.grad) is None:
                    continue
                if not (state := self.state[parameter]):
                    state["momentum_buffer"] = torch.zeros_like(parameter)
                average = state["momentum_buffer"].lerp_(gradient, 1 - group["momentum"])
                matrix = gradient.lerp(average, group["momentum"]).flatten(1).to(group["dtype"])
                update = _orthogonalise(matrix, group["newton_schulz_steps"]).to(parameter.dtype)
                update *= group["lr"] * _ADAMW_UPDATE_RMS * max(update.shape) ** 0.5
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(parameter.shape))


def _orthogonalise(matrix: Tensor, iteration_count: int) -> Tensor:
    """Move the singular values of `matrix` towards 1 by a quintic Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T, iteration_count).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(iteration_count):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
