"""L2-SP (Li, Grandvalet and Davoine, 2018)."""

import torch
from torch import Tensor, nn

from fslkit import FslError, Loss, Model, Step, option


class L2Sp(Loss):
    """Li et al. (2018): half the squared distance of the backbone's weights from their values before training.

    For fine-tuning a pretrained backbone, or one from `start_from`.
    """

    capturable = True
    weight: float = option(0.01, "Its coefficient in the total loss.", at_least=0)

    def setup_model(self, model: Model) -> None:
        parameters = model.backbone.parameters() if model.backbone is not None else ()
        self.backbone_weights = [each for each in parameters if each.requires_grad]
        if not self.backbone_weights:
            raise FslError("l2_sp needs a backbone that is trained. Set backbone.frozen=false, or remove the loss.")
        self.initial_weights = nn.Buffer(self._flatten_weights().detach())

    def forward(self, step: Step) -> Tensor:
        return (self._flatten_weights() - self.initial_weights).square().sum() / 2

    def _flatten_weights(self) -> Tensor:
        return torch.cat([each.flatten() for each in self.backbone_weights])
