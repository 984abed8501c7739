"""The inputs and the result type that all benchmarked implementations share."""

from pathlib import Path
from typing import NamedTuple

WAYS, SHOTS, QUERIES = 60, 1, 5
"""The shape of a training episode."""
WARMUP_STEPS = 1
"""Training steps that are not timed."""
EPISODES = 1000
PHOTO_MODEL, PHOTO_SIZE = "vit_small_patch14_dinov2.lvd142m", 280


class ImageDataset(NamedTuple):
    """A data set of image files, as a recipe table for fslkit and as a file listing for easyfsl."""

    table: dict[str, object]
    size: int
    channels: int
    steps: int
    listing: Path
    """JSON: for each split, its paths and labels."""


class Timing(NamedTuple):
    seconds: float
    """The time for the whole task, extrapolated if only a fraction of it was run."""
    result: float | None = None
    """A loss or an accuracy, used to check that the implementations agree."""
