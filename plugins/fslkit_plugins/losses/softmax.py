"""The episodic cross-entropy of prototypical networks (Snell et al., 2017)."""

from torch import Tensor
from torch.nn import functional

from fslkit import FslError, Loss, Step


class Softmax(Loss):
    """The mean negative log-probability of each query's class."""

    capturable = True

    def forward(self, step: Step) -> Tensor:
        if not step.query_labels.numel():
            raise FslError("The softmax loss needs queries. Set sampler.queries to 1 or more.")
        return functional.cross_entropy(step.logits.flatten(0, 1), step.query_labels.flatten())
