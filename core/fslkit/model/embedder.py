"""Stored pixels to a backbone's features, with no random augmentation."""

from functools import cached_property

import attrs
from torch import Tensor, nn

from fslkit.base.devices import get_library_versions
from fslkit.base.digests import compute_digest
from fslkit.base.errors import FslError
from fslkit.data.images.format import to_unit_range
from fslkit.model.network import Model
from fslkit.storage.tensors import get_tensor_bytes


class Embedder(nn.Module):
    def __init__(self, model: Model, *, training: bool = False) -> None:
        """Unless `training`, images first pass through each augmentation's `expected`."""
        super().__init__()
        assert model.image is not None
        self.model, self.image, self.is_for_scoring = model, model.image, not training
        pixels_per_batch = 1 << (16 if model.device.type == "cpu" else 23)  # a batch should fit a CPU's cache
        self.batch_size = max(8, pixels_per_batch // (self.image.height * self.image.width))

    def forward(self, pixels: Tensor, view: int = 0) -> Tensor:
        """uint8 `[N, H, W, C]` to `[N, D]`."""
        return self.model.embed(self.preprocess(pixels, view))

    def preprocess(self, pixels: Tensor, view: int = 0) -> Tensor:
        """uint8 `[N, H, W, C]` to the `[N, C, H, W]` images that `Model.embed` takes."""
        images = to_unit_range(pixels.to(self.model.device))
        for augmentation in self.model.augmentations if self.is_for_scoring else ():
            images = augmentation.expected(images)
        return self.image.view(images, view)

    @cached_property
    def key(self) -> str:
        """A digest of all that an image's features depend on. It is computed once, from the current weights."""
        model, choice = self.model, self.model.recipe.backbone
        assert choice is not None
        assert model.backbone is not None
        options = {name: value for name, value in choice.to_table().items() if name not in ("frozen", "views")}
        if model.output_name is not None:  # `auto` and the name that it selects share their features
            options["output"] = model.output_name
        modules = [model.backbone, *(model.augmentations if self.is_for_scoring else ())]
        weights = (get_tensor_bytes(tensor) for module in modules for tensor in module.state_dict().values())
        augmentations = ((each.identity, each.to_table()) for each in model.recipe.augmentation if self.is_for_scoring)
        code = (choice.identity, get_library_versions())
        return compute_digest(code, options, attrs.asdict(self.image), model.autocast, *augmentations, *weights)


def check_finite_features(features: Tensor, model: Model) -> Tensor:
    if not features.isfinite().all():
        name = model.recipe.backbone.name if model.recipe.backbone else ""
        raise FslError(
            f"The backbone '{name}' gave features that are not finite. Lower train.learning_rate, or check its weights."
        )
    return features
