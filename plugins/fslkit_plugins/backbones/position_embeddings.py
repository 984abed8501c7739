"""Resamples a vision transformer's position embeddings to another input size, as in Dosovitskiy et al. (2021)."""

import math
from collections.abc import Sequence

from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor


def resample_positions(
    stored: Tensor, prefix_count: int, grid_size: Sequence[int], stored_grid_size: Sequence[int] | None = None
) -> Tensor:
    """`[..., prefix_count + patches, D]`. The stored grid is square by default; if that is wrong, nothing changes."""
    if stored.ndim < 2:
        return stored
    patch_count = stored.shape[-2] - prefix_count
    if stored_grid_size is None:
        is_same_count = patch_count == math.prod(grid_size)
        stored_grid_size = grid_size if is_same_count else (math.isqrt(max(patch_count, 0)),) * 2
    if math.prod(stored_grid_size) != patch_count or tuple(stored_grid_size) == tuple(grid_size):
        return stored
    resampled: Tensor = resample_abs_pos_embed(
        stored.reshape(1, *stored.shape[-2:]), list(grid_size), list(stored_grid_size), prefix_count
    )
    return resampled.reshape(*stored.shape[:-2], *resampled.shape[1:])
