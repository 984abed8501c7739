import numpy as np
import torch

from fslkit import Classes, Episodes, option
from fslkit_plugins.samplers.episodes import EpisodeSampler


class DirichletSampler(EpisodeSampler):
    """Veilleux et al. (2021): an episode's `ways * queries` queries fall unevenly among its classes.

    A class that runs out of images passes the rest of its share to the others.
    """

    alpha: float = option(2.0, "The Dirichlet concentration. Lower is more uneven.", at_least=0.01)

    def sample(self, classes: Classes, count: int, rng: np.random.Generator) -> Episodes:
        class_indices, total = self.choose_classes(classes, count, rng), self.ways * self.queries
        proportions = rng.dirichlet(np.full(self.ways, self.alpha), count).clip(1e-30)
        available = classes.sizes[class_indices] - self.shots
        ranks = np.arange(min(total, available.max()))
        # Rounding by Sainte-Laguë's rule: the queries go to the lowest of these costs.
        costs = np.where(ranks < available[..., None], (ranks + 0.5) / proportions[..., None], np.inf).reshape(
            count, -1
        )
        labels, ranks = np.divmod(np.sort(np.argpartition(costs, total - 1)[:, :total]), len(ranks))
        rows = classes.draw(class_indices, self.shots + ranks.max(initial=0) + 1, rng)
        support = Episodes.even(class_indices, rows[..., : self.shots], self.shots)
        queries = rows[np.arange(count)[:, None], labels, self.shots + ranks]
        return Episodes(
            support.classes, support.support, support.support_labels, *map(torch.from_numpy, (queries, labels))
        )
