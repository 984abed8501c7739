"""A classifier's input about the classes. Shapes: E episodes, W ways, S support, U unlabelled, D features."""

from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from fslkit.base.memory import check_memory

_MAX_ONE_HOT_ELEMENTS = 1 << 22


@attrs.frozen(eq=False)
class Support:
    features: Tensor
    """`[E, S, D]`, projected. S is 0 in zero-shot episodes."""
    labels: Tensor
    """`[E, S]`, from 0 to W - 1, in any order and with any number per class."""
    ways: int
    attributes: Tensor | None = None
    """`[E, W, A]`, if the data set has them."""
    unlabelled: Tensor | None = None
    """`[E, U, D]`, projected, if the sampler drew any."""
    classes: Tensor | None = None
    """`[E, W]`: each class's index in `split_class_names`."""
    split_class_names: Sequence[str] = ()
    weights: Tensor | None = None
    """`[E, S]`, if `fsl fit` found near-copies: `1 / n` for each of `n`, which together count as one example."""

    @property
    def class_names(self) -> list[list[str]] | None:
        """`[E][W]`, or None for pseudo-labels. Reading it synchronises with the GPU."""
        if self.classes is None or not self.split_class_names:
            return None
        return [[self.split_class_names[index] for index in episode] for episode in self.classes.tolist()]

    def one_hot(self) -> Tensor:
        """`[E, S, W]`."""
        classes = torch.arange(self.ways, device=self.labels.device)
        return (self.labels[..., None] == classes).to(self.features.dtype)

    def count_examples(self) -> Tensor:
        """`[E, W]`: the sum of each class's `weights`, which by default is its number of rows."""
        weights = self.features.new_ones(self.labels.shape) if self.weights is None else self.weights
        return weights.new_zeros(len(self.labels), self.ways).scatter_add_(1, self.labels, weights)

    def means(self) -> Tensor:
        """`[E, W, D]`: the mean of each class, weighted by `weights`."""
        origin = _select_origin(self.features)
        centred = self.features - origin
        if self.weights is None and self.labels.shape[1] * self.ways <= _MAX_ONE_HOT_ELEMENTS:  # a product is faster
            members = self.one_hot()
            return torch.baddbmm(origin, (members / members.sum(dim=1, keepdim=True)).mT, centred)
        weighted = centred if self.weights is None else centred * self.weights[..., None]
        sums = centred.new_zeros(len(self.labels), self.ways, centred.shape[2])
        sums.scatter_add_(1, self.labels[..., None].expand_as(centred), weighted)
        return origin + sums / self.count_examples()[..., None]


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    """`[..., N, D]` and `[..., M, D]` to `[..., N, M]`.

    Both are first centred among `others`, so a common offset costs no precision and no point affects another's row.
    """
    if not torch.compiler.is_compiling():
        check_memory(3 * points.element_size() * points.shape[:-1].numel() * others.shape[-2], points.device)
    origin = _select_origin(others)
    points, others = points - origin, others - origin
    lengths = torch.linalg.vecdot(points, points)[..., :, None]
    other_lengths = torch.linalg.vecdot(others, others)[..., None, :]
    distances: Tensor = torch.add(lengths + other_lengths, points @ others.mT, alpha=-2).clamp_min(0)
    return distances


def _select_origin(points: Tensor) -> Tensor:
    """`[..., M, D]` to `[..., 1, D]`: the median of three rows in each column.

    Unlike a mean, it equals a constant column exactly, and one outlier cannot move it far.
    """
    points, row_count = points.detach(), points.shape[-2]
    if not row_count:
        return points.sum(dim=-2, keepdim=True)
    first, middle, last = (points.narrow(-2, index, 1) for index in (0, row_count // 2, row_count - 1))
    return torch.maximum(torch.minimum(first, last), torch.minimum(torch.maximum(first, last), middle))
