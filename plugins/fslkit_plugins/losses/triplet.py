"""The hinge triplet loss of UFLST."""

from torch import Tensor
from torch.nn import functional

from fslkit import Step
from fslkit_plugins.losses.pairwise import MarginLoss


class Triplet(MarginLoss):
    """UFLST's Eq. S1: `max(0, d(z, z+) - d(z, z-) + m)`, averaged over the episode's triplets."""

    def forward(self, step: Step) -> Tensor:
        return self.average_triplets(step, functional.relu)
