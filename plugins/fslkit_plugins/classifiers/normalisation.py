"""Normalisation and cosine similarity, shared by the classifiers on pretrained features."""

import torch
from torch import Tensor
from torch.nn import functional

from fslkit import Classifier, option


class NormalisingClassifier(Classifier):
    normalise: bool = option(True, "Scale features to unit length first, as the other defaults assume.")

    def project(self, features: Tensor) -> Tensor:
        return functional.normalize(features) if self.normalise else features


def compute_cosines(points: Tensor, others: Tensor) -> Tensor:
    """`[E, N, D]` and `[E, M, D]` to `[E, N, M]`."""
    return points @ functional.normalize(others, dim=-1).mT / compute_norms(points)


def compute_norms(points: Tensor) -> Tensor:
    """`[..., D]` to `[..., 1]`, clamped above 0."""
    norms: Tensor = torch.linalg.vector_norm(points, dim=-1, keepdim=True).clamp_min(1e-12)
    return norms
