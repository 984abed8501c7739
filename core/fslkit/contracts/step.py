"""One training step, as the input of a loss. Shapes: N images, W ways, Q queries, D features."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from fslkit.contracts.backbone import Backbone
from fslkit.contracts.support import Support


class Step(Protocol):
    """One episode's values. Each is computed on first access, and shared between losses.

    Flat values have N rows: the support images, then the queries. Episode values have a first axis of size 1.
    """

    labels: Tensor
    """`[N]`, from 0 to W - 1."""
    query_labels: Tensor
    """`[1, Q]`."""
    max_class_size: int
    """An upper bound on the rows that share a label, to size tensors without reading `labels` on the host."""

    @property
    def classes(self) -> Tensor:
        """`[N]`: each image's class among all those of the round."""

    @property
    def backbone(self) -> Backbone | None:
        """None if the data set holds feature vectors."""

    def embed(self, images: Tensor) -> Tensor:
        """The backbone's `[N, D]` features of other `[N, C, H, W]` images from 0 to 1."""

    @property
    def clean_images(self) -> Tensor:
        """`[N, C, H, W]` from 0 to 1, before augmentation. `train.image_size_schedule` changes H and W."""

    @property
    def images(self) -> Tensor:
        """`[N, C, H, W]` from 0 to 1, after augmentation."""

    @property
    def features(self) -> Tensor:
        """`[N, D]`, from the backbone."""

    @property
    def embeddings(self) -> Tensor:
        """`[N, D]`, projected by the classifier."""

    @property
    def support(self) -> Support:
        """The support's embeddings and labels. This and the values below need an episodic sampler."""

    @property
    def queries(self) -> Tensor:
        """`[1, Q, D]`, before the query encoder."""

    @property
    def prototypes(self) -> Tensor:
        """`[1, W, D]`."""

    @property
    def logits(self) -> Tensor:
        """`[1, Q, W]`. With an adapter, after its last inner step; every other value is from before adaptation."""

    @property
    def inner_logits(self) -> Sequence[Tensor]:
        """`logits` after each of the adapter's inner steps, or `[logits]` if there is no adapter."""
