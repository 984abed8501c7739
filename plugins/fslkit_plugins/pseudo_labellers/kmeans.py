"""k-means pseudo-labels, as in DeepCluster (Caron et al., 2018) and CACTUs (Hsu et al., 2019)."""

import warnings
from typing import Literal

import numpy as np
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.nn import functional

from fslkit import Clustering, FslError, PseudoLabeller, option


class KMeans(PseudoLabeller):
    """k-means, which labels no image as noise. It needs coordinates, so it does not support krjd."""

    clusters: int = option(500, "The number of clusters.", at_least=2)
    distance: Literal["euclidean", "cosine"] = option("euclidean", "cosine scales features to unit length.")
    iterations: int = option(50, "The maximum number of iterations.", at_least=1)
    rescale: bool = option(False, "Scale each coordinate at random first, so that rounds differ, as in CACTUs.")

    def label(self, features: Tensor, rng: np.random.Generator) -> Clustering:
        if len(features) < self.clusters:
            raise FslError(
                f"{self.clusters} clusters need as many images, but there are {len(features)}. "
                "Lower pseudo_labeller.clusters."
            )
        points = functional.normalize(features) if self.distance == "cosine" else features
        if self.rescale:
            points = points * points.new_tensor(rng.random(points.shape[1]))
        seed = int(rng.integers(1 << 31))
        model = cluster.KMeans(self.clusters, n_init=1, max_iter=self.iterations, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # duplicates: fewer clusters
            # Its threads reduce in a nondeterministic order, which in float32 would change some labels between runs.
            return Clustering(model.fit_predict(points.cpu().double().numpy()).astype(np.int64))
