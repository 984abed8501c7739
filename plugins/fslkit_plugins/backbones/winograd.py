"""A padded 3 x 3 convolution by Winograd's F(4, 3), as in Lavin and Gray (2016).

On small maps it needs under half the multiplications of the direct form, which dominate the time on a CPU.
Each transform is a matrix along one axis, so the whole is a few matrix products that autograd can follow.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
"""The interpolation points, besides infinity. They have less rounding error than the usual integers."""


def _build_evaluation_matrix(term_count: int) -> Tensor:
    """`[6, term_count]`: a polynomial's coefficients to its values at the points."""
    return torch.from_numpy(np.vstack([np.vander(_POINTS, term_count, increasing=True), np.eye(term_count)[-1]]))


@cache
@torch.inference_mode(False)
def _build_transforms(side: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """For one axis cut into T tiles: the input's `[6 T, side]`, the kernel's `[6, 3]`, the output's `[side, 6 T]`."""
    tile_count = math.ceil(side / 4)
    input_transform = torch.zeros(6, tile_count, 4 * tile_count + 2, dtype=dtype)
    output_transform = torch.zeros(4 * tile_count, 6, tile_count, dtype=dtype)
    for tile in range(tile_count):
        input_transform[:, tile, 4 * tile : 4 * tile + 6] = _build_evaluation_matrix(6).inverse().T
        output_transform[4 * tile : 4 * tile + 4, :, tile] = _build_evaluation_matrix(4).T
    return (
        input_transform.flatten(0, 1)[:, 1 : side + 1].clone(),
        _build_evaluation_matrix(3).to(dtype),
        output_transform.flatten(1)[:side],
    )


def _transform_axes(row_transform: Tensor, column_transform: Tensor, maps: Tensor) -> Tensor:
    """Multiply the first two axes of `[H, W, M]` by two matrices."""
    rows = (row_transform @ maps.flatten(1)).view(len(row_transform), maps.shape[1], -1)
    return torch.bmm(column_transform.expand(len(row_transform), -1, -1), rows)


def convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(maps, weight, padding=1)`, channels-last."""
    batch_size, channels, height, width = maps.shape
    input_rows, kernel, output_rows = _build_transforms(height, maps.dtype)
    input_columns, _, output_columns = _build_transforms(width, maps.dtype)
    tiles = _transform_axes(input_rows, input_columns, maps.permute(2, 3, 0, 1).reshape(height, width, -1))
    kernels = _transform_axes(kernel, kernel, weight.permute(2, 3, 1, 0).reshape(3, 3, -1))
    products = tiles.view(6, len(input_rows) // 6, 6, -1, channels) @ kernels.view(6, 1, 6, channels, -1)
    outputs = _transform_axes(output_rows, output_columns, products.view(len(input_rows), len(input_columns), -1))
    return outputs.view(height, width, batch_size, -1).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
