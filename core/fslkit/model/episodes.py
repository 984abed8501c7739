"""Splits the embeddings of episodes into support and queries."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from fslkit.contracts.episodes import Episodes
from fslkit.contracts.support import Support


class ClassDescriptions(NamedTuple):
    """What is known about the C classes of a split besides their images. Pseudo-labels have neither."""

    vectors: Tensor | None = None
    """`[C, A]`, on the model's device."""
    names: Sequence[str] = ()


def split_episodes(episodes: Episodes, embeddings: Tensor, descriptions: ClassDescriptions) -> tuple[Support, Tensor]:
    """The support and the queries, from the `[E, S + Q + U, D]` embeddings of the episodes' rows."""
    sizes = [each.shape[1] for each in (episodes.support, episodes.queries, episodes.unlabelled)]
    features, queries, unlabelled = embeddings.split(sizes, dim=1)
    support = Support(
        features,
        episodes.support_labels,
        episodes.ways,
        attributes=None if descriptions.vectors is None else descriptions.vectors[episodes.classes],
        unlabelled=unlabelled if sizes[2] else None,
        classes=episodes.classes,
        split_class_names=descriptions.names,
    )
    return support, queries
