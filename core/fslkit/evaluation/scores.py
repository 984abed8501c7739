"""Results with their per-episode accuracies, for paired comparisons between runs."""

from pathlib import Path

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from fslkit.base.results import Result
from fslkit.storage.tensors import load_tensors, save_tensors


@attrs.frozen(eq=False)
class Scores:
    results: list[Result]
    values: list[NDArray[np.float64]]
    """For each result, the per-episode values that it averages. Per-class if there is only one episode."""
    episode_key: str
    """The protocol's digest. Scores with equal keys can be paired."""
    class_values: dict[int, NDArray[np.float64]] = attrs.field(factory=dict)
    """By result index, if the classes were chosen at random: one jackknife pseudo-value per class."""
    image_count: int = 1
    """The number of distinct images that the episodes were sampled from. Used only with `class_values`."""

    def save(self, path: Path) -> None:
        values = {str(index): torch.from_numpy(array.astype(np.float32)) for index, array in enumerate(self.values)}
        classes = {str(index): torch.from_numpy(array.astype(np.float32)) for index, array in self.class_values.items()}
        metadata = {
            "results": list(map(attrs.asdict, self.results)),
            "episodes": self.episode_key,
            "image_count": self.image_count,
        }
        save_tensors(path, {"accuracy": values, "classes": classes}, metadata)

    @classmethod
    def load(cls, path: Path) -> "Scores":
        groups, metadata = load_tensors(path)
        results = [Result(**fields) for fields in metadata["results"]]
        values = [groups["accuracy"][str(index)].double().numpy() for index in range(len(results))]
        class_values = {int(index): tensor.double().numpy() for index, tensor in groups.get("classes", {}).items()}
        return cls(results, values, metadata["episodes"], class_values, metadata.get("image_count", 1))
