"""Computes and validates the pseudo-labels of a training round. True labels are used only to report agreement."""

import numpy as np
from torch import Tensor

from fslkit.base.array_types import Indices
from fslkit.base.errors import FslError
from fslkit.base.information import compute_agreement
from fslkit.contracts.episodes import Classes
from fslkit.contracts.pseudo_labeller import PseudoLabeller


def cluster_features(labeller: PseudoLabeller, features: Tensor, seed: int) -> tuple[Classes, dict[str, float]]:
    """Cluster `[N, D]` features. Return the clusters, numbered consecutively from 0, and their statistics."""
    image_count = len(features)
    clustering = labeller.label(features, np.random.default_rng(seed))
    labels = np.asarray(clustering.labels)
    if labels.shape != (image_count,) or labels.dtype.kind not in "iu":
        raise FslError(f"it must return {image_count} integer labels, not {labels.dtype} of shape {labels.shape}.")
    cluster_ids, cluster_indices, cluster_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    is_kept = (cluster_ids >= 0) & (cluster_sizes >= labeller.min_size)
    classes = Classes(np.where(is_kept, np.cumsum(is_kept) - 1, -1)[cluster_indices])
    fractions = classes.sizes / image_count
    statistics = {"clusters": len(classes), "kept": float(fractions.sum()), "largest": float(fractions.max(initial=0))}
    return classes, {**clustering.details, **statistics}


def check_pseudo_labels(classes: Classes) -> None:
    """Raise `FslError` if the clustering is degenerate: almost all noise, or dominated by one cluster."""
    image_count, clustered_count, largest_size = len(classes.labels), classes.sizes.sum(), classes.sizes.max(initial=0)
    if clustered_count < 0.02 * image_count:
        description = (
            f"clusters for only {clustered_count} of {image_count} images" if clustered_count else "no clusters"
        )
        raise FslError(
            f"it found {description}. Increase the radius, decrease min_samples or min_size, "
            "or set start_from to a run with better weights."
        )
    max_fraction = 0.9 if len(classes) < 20 else 0.5  # a few true classes can be that imbalanced
    if largest_size > max_fraction * clustered_count:
        raise FslError(
            f"it put {largest_size} of {image_count} images in one cluster, and found {len(classes) - 1} others. "
            "Decrease the radius, or set start_from to a run with better weights."
        )


def measure_label_agreement(classes: Classes, true_labels: Indices | None) -> dict[str, float]:
    """Return the NMI and AMI between `classes` and `true_labels`, over the images that are not noise."""
    if true_labels is None or classes.sizes.max(initial=0) < 2:
        return {}
    is_clustered = classes.labels >= 0
    return compute_agreement(true_labels[is_clustered], classes.labels[is_clustered])._asdict()
