"""The loss slot."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fslkit.base.errors import FslError, format_list
from fslkit.base.options import option
from fslkit.contracts.component import Head
from fslkit.contracts.step import Step


class Loss(Head):
    """Training calls `build`, `setup_model` and each round's `start_round`; then `forward` and `on_step_end`.

    A loss's parameters, buffers and submodules are checkpointed, but are no part of the trained model.
    """

    weight: float = option(1.0, "Its coefficient in the total loss.", at_least=0)

    @abstractmethod
    def forward(self, step: Step) -> Tensor:
        """The scalar loss of one episode."""

    def setup_model(self, model: Any) -> None:
        """Receive the `fslkit.Model` that will be trained, on its device and with its initial weights.

        Called before the optimiser is built and before a checkpoint is restored, so a copy made here is checkpointed
        and restored. Also called for the trial step, on a model whose pretrained weights are not loaded.

        An attribute that is set here to `model`, or to one of its modules or tensors, is a plain reference: it is not
        registered as the loss's own. Keep several such references in a list, not in an `nn.ModuleList`.
        """

    def on_step_end(self) -> None:
        """Called after each optimiser step, with gradients disabled."""

    def optimisers(self) -> Sequence[torch.optim.Optimizer]:
        """Optimisers that this loss steps itself. The engine checkpoints them, and does not update their parameters."""
        return ()


def attach_loss(loss: Loss, model: nn.Module) -> None:
    """Call `loss.setup_model(model)`, and unregister the attributes of `loss` that refer to members of `model`."""
    loss.setup_model(model)
    model_members = {*model.modules(), *model.parameters(), *model.buffers()}
    for name, member in [*loss._modules.items(), *loss._parameters.items(), *loss._buffers.items()]:
        if member in model_members:
            delattr(loss, name)
            vars(loss)[name] = member
    if shared := [name for name, each in (*loss.named_parameters(), *loss.named_buffers()) if each in model_members]:
        raise FslError(
            f"{type(loss).__name__}.setup_model registers the model's tensors a second time: {format_list(shared, 4)}. "
            "Keep the references in attributes of the loss or in a list, or copy them with copy.deepcopy."
        )
