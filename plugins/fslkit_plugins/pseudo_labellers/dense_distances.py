"""Euclidean and cosine distances as a `PairSource`."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fslkit import squared_distances
from fslkit_plugins.pseudo_labellers.pairs import Pairs


class DensePairs:
    max_distance = math.inf

    def __init__(self, points: Tensor, cosine: bool) -> None:
        self.point_count = len(points)
        self.cosine = cosine
        points = functional.normalize(points) if cosine else points
        self.points = points - points.mean(dim=0)

    def find_pairs(self, start: int, limit: float) -> tuple[Pairs, int]:
        stop = min(self.point_count, start + max(32, (1 << 22) // self.point_count))
        block = squared_distances(self.points[start:stop], self.points[start:])
        block = block.div_(2) if self.cosine else block.sqrt_()  # between unit vectors, 1 - cos = d^2 / 2
        first, second = torch.nonzero((block <= limit).triu_(1), as_tuple=True)
        first_rows, second_rows = ((indices + start).cpu().numpy().astype(np.int32) for indices in (first, second))
        return Pairs(first_rows, second_rows, block[first, second].cpu().numpy()), stop
