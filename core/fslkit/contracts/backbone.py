"""The backbone slot. Shapes: N images, K class names, D features."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, Self

from torch import Tensor

from fslkit.base.options import option
from fslkit.contracts.component import Component
from fslkit.data.images.format import ImageFormat


class Backbone(Component):
    """Computes the features of images. Only `build` and `forward` are required.

    Declare an option with `affects_weights=False` if a run may change it and still use the weights of `start_from`.
    """

    pretrained: bool = False
    """Whether its initial weights are the same for every seed."""
    frozen: bool = option(False, "Keep the weights as they are, and cache the features on disk.", affects_weights=False)
    views: Literal["centre", "flips", "ten_crops"] = option(
        "centre", "The fixed views of each training image. Evaluation always sees the centre.", affects_weights=False
    )
    output: str = option(
        "auto",
        "A named output, such as pooled, map or layer3. auto is the backbone's default, or map if the classifier "
        "needs feature maps.",
        affects_weights=False,
    )

    @abstractmethod
    def build(self, initialise: bool) -> ImageFormat:
        """Create the layers, and return the format of their input.

        `initialise` is false when the weights will be replaced or not used, so there is no need to fetch any.
        """

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """The default output: normalised `[N, C, H, W]` to `[N, D]`, or to a map `[N, ...]` that the engine flattens.

        `H` and `W` are those of `build`'s format, unless training uses another image size.
        """

    def list_outputs(self) -> Sequence[str]:
        """The names that `compute_output` accepts. Called after `build`.

        By convention "pooled" is `[N, D]`, and "map" is the last `[N, channels, height, width]` feature map, which
        `output="auto"` selects for a classifier that requires "feature_maps".
        """
        return ()

    def compute_output(self, images: Tensor, name: str) -> Tensor:
        """Like `forward`, for a `name` from `list_outputs`. Each output of a frozen backbone is cached separately."""
        raise NotImplementedError

    def embed_text(self, names: Sequence[str]) -> Tensor:
        """Optional: K class names to `[K, D]` vectors in the space of `forward`'s flattened output, on any device.

        They are the class vectors of a data set without attributes, for a classifier that requires "class_vectors".
        Called in evaluation mode without gradients, and never during `build`, so a text tower can be loaded lazily.
        """
        raise NotImplementedError

    @property
    def embeds_text(self) -> bool:
        """Whether `embed_text` is available. Read before `build`. The default is whether it is overridden."""
        return type(self).embed_text is not Backbone.embed_text

    def convert_weights(self, weights: Mapping[str, Tensor], source: Self) -> Mapping[str, Tensor]:
        """Convert the state dict of `start_from` to this backbone's options, as by resampling position embeddings.

        `source` is an unbuilt instance with the stored options. A tensor that still has another shape is not loaded.
        """
        return weights

    def list_ignored_options(self, initialise: bool) -> dict[str, str]:
        """The options that would have no effect, each with the cause and the fix. A new run is refused with them.

        `initialise` is false if the run starts from stored weights.
        """
        return {}
