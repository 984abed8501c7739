"""Clusters unlabelled images with a pseudo-labeller."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from fslkit.base.errors import FslError
from fslkit.contracts.pseudo_labeller import PseudoLabeller
from fslkit.contracts.support import Support
from fslkit.data.image_inputs import ImageInput
from fslkit.labelling.rounds import cluster_features
from fslkit.model.embedder import Embedder
from fslkit.model.network import Model
from fslkit.model.streaming import embed_images

MAX_IMAGES = 500_000


class ClusterAssignment(NamedTuple):
    path: str
    cluster: int | None
    """From 1, the largest first. None if the image was not assigned."""
    typicality: float | None
    """Its cosine with the mean of its cluster."""
    error: str | None


def cluster_images(
    network: Model, is_trained: bool, labeller: PseudoLabeller, images: list[ImageInput]
) -> list[ClusterAssignment]:
    """A run's embeddings are clustered as in its training. Other features are first scaled to unit length."""
    if not 0 < len(images) <= MAX_IMAGES:
        raise FslError(f"Found {len(images):,} images. Pass a directory that holds from 1 to {MAX_IMAGES:,}.")
    embedded = list(embed_images(Embedder(network), images))
    assignments = [ClusterAssignment(each.name, None, None, each.error) for each in embedded]
    readable = {row: each.features for row, each in enumerate(embedded) if each.features is not None}
    if not readable:
        return assignments
    features = torch.from_numpy(np.stack(list(readable.values()))).to(network.device)
    with network.use_eval_mode():
        features = network.classifier.project(features) if is_trained else functional.normalize(features)
    classes, _ = cluster_features(labeller, features, 0)
    if not len(assigned := np.flatnonzero(classes.labels >= 0)):
        return assignments
    points, labels = (
        functional.normalize(features[assigned]),
        torch.from_numpy(classes.labels[assigned]).to(network.device),
    )
    means = Support(points[None], labels[None], len(classes)).means()[0]
    typicalities = functional.cosine_similarity(points, means[labels])
    numbers, rows = np.argsort(np.argsort(-classes.sizes, kind="stable")) + 1, np.array(list(readable))[assigned]
    for row, number, typicality in zip(
        rows.tolist(), numbers[classes.labels[assigned]].tolist(), typicalities.tolist(), strict=True
    ):
        assignments[row] = assignments[row]._replace(cluster=number, typicality=typicality)
    return assignments
