import attrs
import numpy as np
import torch

from fslkit import Classes, Episodes, option
from fslkit_plugins.samplers.episodes import EpisodeSampler


class SemiSupervised(EpisodeSampler):
    """Episodes with more images of their classes, whose labels the classifier does not receive.

    Each consecutive `ways` of those hold one image per class, in random order, so any prefix is balanced.
    """

    unlabelled: int = option(5, "Unlabelled images per class.", at_least=1)

    @property
    def images_a_class(self) -> int:
        return self.shots + self.queries + self.unlabelled

    def sample(self, classes: Classes, count: int, rng: np.random.Generator) -> Episodes:
        class_indices = self.choose_classes(classes, count, rng)
        labelled, unlabelled = np.split(
            classes.draw(class_indices, self.images_a_class, rng), [self.shots + self.queries], axis=2
        )
        unlabelled = rng.permuted(unlabelled.swapaxes(1, 2), axis=2).reshape(count, -1)
        return attrs.evolve(Episodes.even(class_indices, labelled, self.shots), unlabelled=torch.from_numpy(unlabelled))
