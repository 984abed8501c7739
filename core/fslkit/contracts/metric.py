"""The metric slot. Shapes: N images, E episodes, Q queries, W ways, D features."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from fslkit.contracts.component import Component


class ScoredTask(Protocol):
    """One combination of `evaluate.ways` and `evaluate.shots`, on the split being scored."""

    embeddings: Tensor
    """`[N, D]`: the whole split, projected by the classifier."""

    @property
    def labels(self) -> Tensor:
        """`[N]`: each image's class, or -1 for a copy or a leaked image, which must not be scored."""

    @property
    def item_names(self) -> Sequence[str]:
        """`[N]`: each image's path, where it has one."""

    def average_queries(self, score_queries: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """The mean of `score_queries(logits, labels)` in each episode or, if there is only one, in each class."""


class Metric(Component):
    """One more result for each task, from 0 to 1, where higher is better. Implement one of the two methods."""

    def score_queries(self, logits: Tensor, labels: Tensor) -> Tensor:
        """`[E, Q, W]` logits and `[E, Q]` labels to `[E, Q]` values. It is called for batches of queries."""
        raise NotImplementedError(f"{type(self).__name__} must implement score_queries or measure.")

    def measure(self, task: ScoredTask) -> Tensor:
        """Two or more independent values, whose mean is the result and whose spread gives its interval."""
        return task.average_queries(self.score_queries)
