"""Shuffled batches of images, for training on all the classes at once."""

import numpy as np
import torch

from fslkit import Classes, Episodes, FslError, Sampler, option


class MinibatchSampler(Sampler):
    """Batches of shuffled images with no support set, for a loss such as `all_classes`.

    The images are reshuffled when too few are left for a batch, and every 256 batches.
    """

    episodic = False
    batch_size: int = option(128, "Images per batch.", at_least=2)

    def check(self, classes: Classes) -> None:
        if (image_count := classes.sizes.sum()) < self.batch_size:
            raise FslError(f"batch_size is {self.batch_size}, but there are only {image_count} images. Lower it.")

    def count_epoch_episodes(self, classes: Classes) -> int:
        return int(classes.sizes.sum()) // self.batch_size

    def sample(self, classes: Classes, count: int, rng: np.random.Generator) -> Episodes:
        labelled_rows, batch_count = np.flatnonzero(classes.labels >= 0), self.count_epoch_episodes(classes)
        epochs = [
            rng.choice(labelled_rows, (min(batch_count, count - start), self.batch_size), replace=False)
            for start in range(0, count, batch_count)
        ]
        rows = np.concatenate(epochs)
        # Every episode needs the same number of ways, so classes that a batch lacks follow those that it has.
        ways = min(self.batch_size, len(classes))
        episode_classes, labels = np.empty((count, ways), np.int64), np.empty_like(rows)
        for index, batch in enumerate(rows):
            present, labels[index] = np.unique(classes.labels[batch], return_inverse=True)
            episode_classes[index] = np.concatenate([present, np.setdiff1d(np.arange(ways), present)])[:ways]
        return Episodes(*map(torch.from_numpy, (episode_classes, rows[:, :0], labels[:, :0], rows, labels)))
