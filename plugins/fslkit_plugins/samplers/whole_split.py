import numpy as np
import torch

from fslkit import Classes, Episodes, FslError, Sampler, format_list


class WholeSplit(Sampler):
    """Takes all the classes, and makes a query of every image that is not a shot."""

    def get_unused_options(self) -> dict[str, str]:
        keys = ("queries",) if self.shots else ("queries", "episodes")
        return {key: f"an evaluate.sampler that draws {key} at random, which whole_split does not" for key in keys}

    def check(self, classes: Classes) -> None:
        if len(classes) < 2:
            raise FslError("there is one class, and a score needs two. Add classes.")
        if self.ways != len(classes):
            raise FslError(
                f'whole_split takes all {len(classes)} classes, not {self.ways}. Set evaluate.ways to "all".'
            )
        if small_classes := np.flatnonzero(classes.sizes <= self.shots).tolist():
            names = format_list(classes.names[each] for each in small_classes)
            raise FslError(f"{self.shots} shots leave these classes no query: {names}. Lower shots, or add images.")

    def sample(self, classes: Classes, count: int, rng: np.random.Generator) -> Episodes:
        count = count if self.shots else 1
        all_classes = np.tile(np.arange(len(classes)), (count, 1))
        support = classes.draw(all_classes, self.shots, rng).reshape(count, -1)
        is_query = np.tile(classes.labels >= 0, (count, 1))
        np.put_along_axis(is_query, support, False, axis=1)
        queries = np.nonzero(is_query)[1].reshape(count, -1)
        arrays = (all_classes, support, classes.labels[support], queries, classes.labels[queries])
        return Episodes(*map(torch.from_numpy, arrays))
