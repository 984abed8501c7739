import torch
from torch import Tensor

from fslkit import Augmentation, Draw, FslError


class NewClasses(Augmentation):
    """Rotates and mirrors all the images of a class alike, which makes eight classes of each.

    For characters and other shapes whose identity depends on their orientation.
    """

    capturable = True

    def forward(self, images: Tensor, draw: Draw) -> Tensor:
        if images.shape[2] != images.shape[3]:
            raise FslError("new_classes rotates images by right angles, so they must be square. Remove it.")
        class_draw = draw.per_class()
        images = torch.where(class_draw.chance(0.5, 1, 1, 1), images.flip(2), images)
        images = torch.where(class_draw.chance(0.5, 1, 1, 1), images.flip(3), images)
        return torch.where(class_draw.chance(0.5, 1, 1, 1), images.mT, images)
