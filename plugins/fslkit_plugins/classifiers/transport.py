"""Optimal transport that assigns every class the same fraction of the queries."""

import torch
from torch import Tensor

_MIN_FACTOR = 1e-15


def balance_logits(logits: Tensor, steps: int) -> Tensor:
    """`[E, Q, W]` logits, plus the offset for each class that balances their softmax, by Sinkhorn's method.

    It works on `[E, W, Q]`, since sums along a short last axis are slow.
    """
    logits = logits.mT.contiguous()
    logits = logits - logits.log_softmax(dim=1).logsumexp(dim=2, keepdim=True)  # the first step, safe from underflow
    kernel = logits.softmax(dim=1)
    scaled = kernel * (kernel.shape[1] / kernel.shape[2])  # so that the factors stay near 1
    factors = kernel.new_ones(len(kernel), kernel.shape[1], 1)
    for _ in range(steps):
        totals = torch.bmm(factors.mT, kernel)
        factors = (scaled / totals).sum(dim=2, keepdim=True).clamp(_MIN_FACTOR, 1 / _MIN_FACTOR).reciprocal()
    return (logits + factors.log()).mT
