"""Matching networks (Vinyals et al., 2016)."""

from torch import Tensor

from fslkit import Classifier, Support, option
from fslkit_plugins.classifiers.batching import split_rows
from fslkit_plugins.classifiers.normalisation import compute_cosines


class Matching(Classifier):
    """Vinyals et al. (2016), without the recurrent embeddings: a class gets the attention paid to its support."""

    capturable = True
    scale: float = option(10.0, "Multiplies the cosines before their softmax.", above=0, at_most=40)

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        attention = (self.scale * compute_cosines(queries, support.features)).softmax(dim=-1)
        if len(split_rows(support.labels.shape[1], support.ways)) == 1:  # a product is faster for a small one-hot
            return (attention @ support.one_hot()).log()
        sums = attention.new_zeros(*queries.shape[:2], support.ways)
        return sums.scatter_add(2, support.labels[:, None].expand_as(attention), attention).log()
