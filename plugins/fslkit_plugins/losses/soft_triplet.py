"""The soft-margin triplet loss of UFLST."""

from torch import Tensor
from torch.nn import functional

from fslkit import Step
from fslkit_plugins.losses.pairwise import MarginLoss


class SoftTriplet(MarginLoss):
    """UFLST's Eq. S2: `log(1 + exp(d(z, z+) - d(z, z-) + m))`, averaged over the episode's triplets."""

    def forward(self, step: Step) -> Tensor:
        return self.average_triplets(step, functional.softplus)
