"""The adapter slot. Shapes: S support images, W ways."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

from torch import Tensor, nn

from fslkit.contracts.component import Component


class AdaptationTask(Protocol):
    """One episode's support. An adapter never sees its queries."""

    state: Mapping[str, Tensor]
    """The network's parameters and buffers before adaptation, by names such as `backbone.blocks.0.conv.weight`."""
    labels: Tensor
    """`[S]`, from 0 to W - 1."""

    def compute_logits(self, state: Mapping[str, Tensor]) -> Tensor:
        """The support's `[S, W]` logits under `state`, with the network in training mode.

        Batch norm therefore uses the support's statistics, and updates the buffers in `state` in place.
        """


class Adapter(Component):
    """Adapts the network's weights to each episode's support, as MAML does, in training and in scoring."""

    @property
    def transductive(self) -> bool:
        """Whether queries are scored in training mode, so that batch norm uses their joint statistics."""
        return False

    def setup_model(self, model: nn.Module) -> None:
        """Create parameters that depend on the network's, such as a learnt rate for each. Do not keep `model`."""

    @abstractmethod
    def adapt(self, task: AdaptationTask) -> Sequence[Mapping[str, Tensor]]:
        """The state after each inner step, for `torch.func.functional_call`. Missing names keep `task.state`'s values.

        Gradients are enabled. While `self.training`, the loss is differentiated through the returned tensors.
        """
