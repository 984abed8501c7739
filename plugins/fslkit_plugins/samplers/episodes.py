from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fslkit import Classes, Episodes, FslError, Sampler, option


class EpisodeSampler(Sampler):
    """The episodes of Vinyals et al. (2016): distinct random classes, and distinct random images of each."""

    small_classes: Literal["refuse", "skip"] = option("refuse", "Those with fewer images than shots + queries.")

    def most_ways(self, classes: Classes) -> int:
        min_size = self.images_a_class if self.small_classes == "skip" else 0
        return int(np.count_nonzero(classes.sizes >= min_size))

    def check(self, classes: Classes) -> None:
        if self.small_classes == "refuse":
            super().check(classes)
        elif (class_count := self.most_ways(classes)) < self.ways:
            raise FslError(
                f"{self.ways} ways need as many classes with {self.images_a_class} images, but there are only "
                f"{class_count}. Lower ways, shots or queries."
            )

    def choose_classes(self, classes: Classes, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        usable = np.flatnonzero(classes.sizes >= self.images_a_class)
        return np.stack([rng.choice(usable, self.ways, replace=False) for _ in range(count)])

    def sample(self, classes: Classes, count: int, rng: np.random.Generator) -> Episodes:
        class_indices = self.choose_classes(classes, count, rng)
        return Episodes.even(class_indices, classes.draw(class_indices, self.shots + self.queries, rng), self.shots)
