"""The task object that is passed to `Metric.measure`."""

from collections.abc import Callable, Iterator
from functools import cached_property

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fslkit.contracts.episodes import Episodes
from fslkit.evaluation.protocol import EvaluationProtocol

LogitBatches = Iterator[tuple[slice, Tensor]]


@attrs.define(slots=False)
class MetricTask:
    """Implements `ScoredTask`."""

    embeddings: Tensor
    protocol: EvaluationProtocol
    iterate_episodes: Callable[[], Iterator[Episodes]]
    iterate_logits: Callable[[Episodes], LogitBatches]
    episode_count: int = 1
    """The number of episodes that the metric used."""
    class_means: NDArray[np.float64] | None = None
    """After `average_queries`, the mean value of each class that had queries."""

    @cached_property
    def labels(self) -> Tensor:
        return torch.from_numpy(self.protocol.classes.labels).to(self.embeddings.device)

    @cached_property
    def item_names(self) -> list[str]:
        return list(map(self.protocol.split.items.name, range(len(self.embeddings))))

    def average_queries(self, score_queries: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        episode_means: list[float] = []
        sums, counts = np.zeros((2, len(self.protocol.classes)))
        for episodes in self.iterate_episodes():
            batches = self.iterate_logits(episodes)
            scores = [score_queries(logits, episodes.query_labels[:, columns]).cpu() for columns, logits in batches]
            values = torch.cat(scores, dim=1).double().numpy()
            classes = episodes.classes.gather(1, episodes.query_labels).flatten().cpu().numpy()
            episode_means += values.mean(axis=1).tolist()
            sums += np.bincount(classes, values.ravel(), len(sums))
            counts += np.bincount(classes, minlength=len(counts))
        self.episode_count, self.class_means = len(episode_means), sums[counts > 0] / counts[counts > 0]
        return torch.from_numpy(self.class_means if self.episode_count == 1 else np.array(episode_means))
