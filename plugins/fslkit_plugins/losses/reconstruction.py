"""The autoencoder loss (Vincent et al., 2008)."""

from torch import Tensor
from torch.nn import functional

from fslkit import Shapes, Step
from fslkit_plugins.losses.generator import GenerativeLoss


class Reconstruction(GenerativeLoss):
    """An autoencoder: a decoder reconstructs the clean image from its embedding, with a squared error.

    With an augmentation such as `noise`, it is a denoising one (Vincent et al., 2008).
    """

    capturable = True

    def build(self, shapes: Shapes) -> None:
        self.decoder = self.create_generator(shapes.features, shapes)

    def forward(self, step: Step) -> Tensor:
        return functional.mse_loss(self.decoder(step.embeddings), step.clean_images)
