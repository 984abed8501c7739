"""Top-k accuracy."""

from torch import Tensor

from fslkit import Metric, option


class TopK(Metric):
    """The share of queries whose class is among the `k` highest logits. A tie counts against the query."""

    k: int = option(5, "The number of classes that count as a hit.", at_least=1)

    def score_queries(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ((logits >= logits.gather(2, labels[..., None])).sum(dim=2) <= self.k).float()
