"""The base class of the backbones from model libraries."""

from abc import abstractmethod
from pathlib import Path
from typing import Literal

import attrs
import torch
from torch import Tensor, nn

from fslkit import FslError, ImageFormat, option
from fslkit_plugins.backbones.layered import LayeredBackbone
from fslkit_plugins.backbones.weight_files import is_corrupt


class LibraryBackbone(LayeredBackbone):
    model: str = option(doc="The library's name for it.")
    pretrained: bool = option(True, "Start from the library's weights, which are downloaded once.")
    checkpoint_path: Path | None = option(
        None, "A local safetensors or torch file with the model's state dict, to use instead of a download."
    )
    size: int | tuple[int, int] | None = option(
        None,
        "The input's side, or its height and width. By default, the model's own.",
        at_least=8,
        at_most=4096,
        affects_weights=False,
    )
    crop_share: float | None = option(
        None,
        "The share of each side that the model sees. By default, its own.",
        at_least=0.25,
        at_most=1,
        affects_weights=False,
    )
    neck: Literal["none", "batch_norm"] = option("none", "A layer on the pooled features.", affects_weights=False)

    def __attrs_post_init__(self) -> None:
        if self.checkpoint_path is not None and not self.pretrained:
            raise FslError("pretrained=false would ignore checkpoint_path. Remove one of the two options.")

    @abstractmethod
    def create_network(self, download: bool) -> ImageFormat:
        """Set `self.network`, with the library's weights if `download`, and return its preprocessing."""

    @abstractmethod
    def load_checkpoint(self, path: Path) -> None:
        """Load `self.network` from a local file. Raises `FslError` unless every tensor matches."""

    @abstractmethod
    def list_cached_weights(self) -> list[Path]:
        """The downloaded files that `create_network(download=True)` may read."""

    def call_network(self, images: Tensor) -> Tensor:
        """`[N, D]`, before the neck."""
        features: Tensor = self.network(images)  # type: ignore[operator]
        return features

    def list_ignored_options(self, initialise: bool) -> dict[str, str]:
        if self.neck != "none" and self.output not in ("auto", "pooled"):
            return {"neck": f"it applies only to the pooled output, not to '{self.output}'. Set neck=none."}
        if initialise and self.frozen and self.neck != "none":
            return {"neck": "an untrained batch norm is the identity, and frozen=true never trains it. Set neck=none."}
        return {}

    @property
    def input_size(self) -> tuple[int, int] | None:
        """`size` as a height and a width."""
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    def build(self, initialise: bool) -> ImageFormat:
        download = initialise and self.pretrained and self.checkpoint_path is None
        try:
            image_format = self.create_network(download)
        except Exception as error:
            for path in filter(is_corrupt, self.list_cached_weights() if download else []):
                raise FslError(  # resolved, since the hub would link a deleted symlink to the same blob again
                    f"Cannot load the backbone '{self.model}': its downloaded weights are truncated or corrupt. "
                    f"Delete {path.resolve()} and run the same command again."
                ) from error
            if not isinstance(error, OSError | RuntimeError):
                raise
            raise FslError(
                f"Cannot load the backbone '{self.model}': {error}. "
                "Check the name and the connection, or set backbone.checkpoint_path or backbone.pretrained=false."
            ) from error
        if initialise and self.checkpoint_path is not None:
            self.load_checkpoint(self.checkpoint_path)
        height, width = self.input_size or (image_format.height, image_format.width)
        try:
            with torch.no_grad():
                feature_count = self.eval().call_network(torch.zeros(1, image_format.channels, height, width)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise FslError(
                f"'{self.model}' cannot take {height} x {width} images ({error}). Change backbone.size."
            ) from error
        self.last = nn.BatchNorm1d(feature_count) if self.neck == "batch_norm" else nn.Identity()
        crop_share = self.crop_share or image_format.crop_share
        return attrs.evolve(image_format, height=height, width=width, crop_share=crop_share)

    def forward(self, images: Tensor) -> Tensor:
        return self.compute_pooled(images)

    def compute_pooled(self, images: Tensor) -> Tensor:
        features: Tensor = self.last(self.call_network(images))
        return features
