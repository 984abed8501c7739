"""Neighbourhood components analysis (Goldberger et al., 2004)."""

import math

from torch import Tensor

from fslkit import Loss, Step
from fslkit_plugins.losses.pairwise import Pairs


class Nca(Loss):
    """The 1-shot prototype loss with every image as a query and as a shot, so no pair goes unused.

    Each positive of an image competes, by squared distance, with all of that image's negatives. It is a form
    of neighbourhood components analysis (Goldberger et al., 2004).
    """

    capturable = True

    def forward(self, step: Step) -> Tensor:
        distances, positive, negative = Pairs.from_step(step)
        negative_logsumexp = (-distances).where(negative, -math.inf).logsumexp(dim=1, keepdim=True)
        losses = (distances + negative_logsumexp).logaddexp(distances.new_zeros(()))
        return (losses * positive).sum() / positive.sum()
