"""The query encoder slot. Shapes: E episodes, W ways, Q queries, D features."""

from abc import abstractmethod

from torch import Tensor

from fslkit.contracts.component import Head


class QueryEncoder(Head):
    @abstractmethod
    def forward(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        """`[E, Q, D]` and `[E, W, D]` to `[E, Q, D]`."""
