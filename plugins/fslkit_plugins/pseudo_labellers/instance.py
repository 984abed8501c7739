"""Instance-level labels, as in AAL (Antoniou and Storkey, 2019)."""

import numpy as np
from torch import Tensor

from fslkit import Clustering, PseudoLabeller


class Instance(PseudoLabeller):
    """Each image is its own class. Augmentation generates the other images of that class."""

    needs_features = False

    def label(self, features: Tensor, rng: np.random.Generator) -> Clustering:
        return Clustering(np.arange(len(features)))
