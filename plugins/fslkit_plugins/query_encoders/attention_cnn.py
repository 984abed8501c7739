"""The context-aware query embedding of CDFS (Rahimpour and Qi, Eqs. 9 and 10)."""

from typing import Literal

import torch
from torch import Tensor, nn

from fslkit import FslError, QueryEncoder, Shapes, option, squared_distances

_IDENTITY_NOISE = 0.1
"""Scales the random kernels under an identity initialisation, so that the filters differ."""


class AttentionCnn(QueryEncoder):
    """Attention over the prototypes gives a context vector, which passes with the query through a 1-D CNN.

    The paper does not say how the two vectors are joined, pooled or initialised, so each is an option.
    """

    capturable = True
    layout: Literal["gated", "stacked", "interleaved", "concatenated"] = option(
        "gated",
        "stacked makes the query and its context two channels, interleaved alternates their coordinates, and "
        "concatenated joins them end to end. Each replaces the query. gated adds stacked's output to the query, "
        "from a factor of 0.",
    )
    filters: int = option(16, "Filters of the width-3 convolution.", at_least=1, at_most=1024)
    temperature: float = option(1.0, "Divides the attention's distances. Higher is softer.", above=0)
    pooling: Literal["max", "mean"] = option("max", "The reduction over filters.")
    initialisation: Literal["random", "identity"] = option(
        "random", "identity starts the CNN near a copy of the query. For the stacked layout."
    )

    def __attrs_post_init__(self) -> None:
        if self.initialisation == "identity" and self.layout != "stacked":
            raise FslError(f"initialisation=identity needs layout=stacked, not {self.layout}. Change one of the two.")

    def build(self, shapes: Shapes) -> None:
        self.conv = nn.Conv1d(2 if self.layout in ("gated", "stacked") else 1, self.filters, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm1d(self.filters)
        self.gate = nn.Parameter(torch.zeros(())) if self.layout == "gated" else None
        if self.initialisation == "identity":
            self.conv.weight.data.mul_(_IDENTITY_NOISE)[:, 0, 1] += 1
            self.uninitialised = nn.Buffer(torch.ones(()))

    def forward(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        """`[E, Q, D]` queries and `[E, W, D]` prototypes to `[E, Q, D]`."""
        attention = (-squared_distances(queries, prototypes) / self.temperature).softmax(dim=-1)
        signal = torch.stack([queries, attention @ prototypes], dim=2).flatten(0, 1)
        if self.conv.in_channels == 1:
            signal = (signal.mT if self.layout == "interleaved" else signal).flatten(1)[:, None]
        if self.training and self.initialisation == "identity":
            self._initialise_norm(queries)
        maps: Tensor = self.norm(self.conv(signal))
        pooled = maps.amax(dim=1).relu() if self.pooling == "max" else maps.relu().mean(dim=1)
        if self.conv.in_channels == 1:
            pooled = pooled.unflatten(1, (-1, 2)).amax(dim=2)
        encoded = pooled.view_as(queries)
        return encoded if self.gate is None else queries + self.gate * encoded

    def _initialise_norm(self, queries: Tensor) -> None:
        """On the first training batch, set batch norm's scale and shift to restore the queries' own."""
        deviation, mean = torch.std_mean(queries.detach(), correction=0)
        self.norm.weight.data.lerp_(deviation, self.uninitialised)
        self.norm.bias.data.lerp_(mean, self.uninitialised)
        self.uninitialised.zero_()
