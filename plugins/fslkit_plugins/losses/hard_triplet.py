"""The batch-hard triplet loss (Hermans et al., 2017)."""

import math

from torch import Tensor
from torch.nn import functional

from fslkit import Step
from fslkit_plugins.losses.pairwise import MarginLoss


class HardTriplet(MarginLoss):
    """UFLST's Eq. S4, after Hermans et al. (2017): `log(1 + exp(max d(z, z+) - min d(z, z-) + m))`."""

    def forward(self, step: Step) -> Tensor:
        distances, positive, negative = self.compute_pairs(step)
        farthest = distances.where(positive, 0).amax(dim=1)
        nearest = distances.where(negative, math.inf).amin(dim=1)
        return functional.softplus(farthest - nearest + self.margin).mean()
