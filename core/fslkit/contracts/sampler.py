"""The sampler slot."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from fslkit.base.errors import FslError, format_list
from fslkit.base.options import option
from fslkit.contracts.component import Component
from fslkit.contracts.episodes import Classes, Episodes


class Sampler(Component):
    episodic: ClassVar[bool] = True
    """False if it draws plain batches: all rows are queries, and `ways`, `shots` and `queries` do not apply.

    Such a sampler is refused for scoring, and with a loss that reads a step's support, prototypes or logits.
    """
    ways: int = option(5, "Classes per episode.", at_least=2)
    shots: int = option(1, "Support images per class.", at_least=0)
    queries: int = option(15, "Query images per class.", at_least=0)

    @abstractmethod
    def sample(self, classes: Classes, count: int, rng: np.random.Generator) -> Episodes:
        """Draw `count` episodes, or fewer if they would all be identical."""

    @property
    def images_a_class(self) -> int:
        return self.shots + self.queries

    def get_unused_options(self) -> dict[str, str]:
        """Each key of `[evaluate]` without effect on its episodes, with what it needs. Overriding one is refused."""
        return {}

    def most_ways(self, classes: Classes) -> int:
        """The number of classes that it would draw test episodes from."""
        if not self.episodic:
            raise FslError("this sampler draws training batches, not episodes. Choose another evaluate.sampler.")
        return len(classes)

    def count_epoch_episodes(self, classes: Classes) -> int:
        """The number of episodes in one of `train.epochs`. By default, enough to draw each class once on average."""
        return math.ceil(len(classes) / self.ways)

    def check(self, classes: Classes) -> None:
        """Raise `FslError` if episodes cannot be drawn from `classes`."""
        if len(classes) < self.ways:
            raise FslError(
                f"{self.ways} ways need as many classes, but there are only {len(classes)}. Lower ways, or add classes."
            )
        required_count = self.images_a_class
        if small_classes := np.flatnonzero(classes.sizes < required_count).tolist():
            names = format_list(f"{classes.names[index]} ({classes.sizes[index]})" for index in small_classes)
            extra_count = required_count - self.shots - self.queries
            extra = f" + {extra_count} others" if extra_count else ""
            raise FslError(
                f"{self.shots} shots + {self.queries} queries{extra} need {required_count} images a class, but these "
                f"have fewer: {names}. Lower shots or queries, or add images."
            )
