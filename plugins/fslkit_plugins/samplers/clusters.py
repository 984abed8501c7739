import numpy as np

from fslkit import Classes, Episodes, FslError, Sampler, option


class ClusterSampler(Sampler):
    """For training on whatever a pseudo-labeller found.

    A cluster with too few images repeats them, and an episode takes all the clusters if there are fewer
    than `ways`.
    """

    size_power: float = option(
        0.0, "A cluster's probability follows its size to this power: 0 is uniform.", at_least=0, at_most=1
    )

    def check(self, classes: Classes) -> None:
        if np.count_nonzero(classes.sizes) < 2:
            raise FslError("an episode needs two classes or clusters, and there are fewer. Add images.")

    def sample(self, classes: Classes, count: int, rng: np.random.Generator) -> Episodes:
        usable = np.flatnonzero(classes.sizes)
        ways = min(self.ways, len(usable))
        weights = classes.sizes[usable] ** self.size_power
        probabilities = weights / weights.sum() if self.size_power else None
        class_indices = np.stack([rng.choice(usable, ways, replace=False, p=probabilities) for _ in range(count)])
        return Episodes.even(class_indices, classes.draw(class_indices, self.shots + self.queries, rng), self.shots)
