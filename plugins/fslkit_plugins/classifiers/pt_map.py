"""PT-MAP (Hu et al., 2021)."""

from torch import Tensor

from fslkit import Support, option
from fslkit_plugins.classifiers.normalisation import NormalisingClassifier
from fslkit_plugins.classifiers.transport import balance_logits


class PtMap(NormalisingClassifier):
    """Hu et al. (2021): class centres move towards the queries that optimal transport gives them.

    It assumes that the classes have equal numbers of queries.
    """

    power: float = option(0.5, "Exponent applied to features first, keeping their sign.", above=0)
    scale: float = option(10.0, "Multiplies the squared distances to give logits.", above=0)
    steps: int = option(10, "Updates of the class centres.", at_least=0, at_most=100_000)
    rate: float = option(0.2, "The interpolation weight of each update.", above=0, at_most=1)
    sinkhorn_steps: int = option(30, "Sinkhorn iterations for each assignment.", at_least=1, at_most=100_000)

    @property
    def transductive(self) -> bool:
        return True

    def get_unused_options(self) -> dict[str, str]:
        return {} if self.steps else {"rate": "steps above 0"}

    def project(self, features: Tensor) -> Tensor:
        return super().project((features.abs() + 1e-6).pow(self.power).copysign(features))

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        origin = prototypes.mean(dim=1, keepdim=True).detach()  # a common offset would cost precision in float32
        queries, prototypes, members = queries - origin, prototypes - origin, support.one_hot()
        sums, counts = members.mT @ (support.features - origin), members.sum(dim=1)
        for _ in range(self.steps):
            assignments = self._compute_logits(queries, prototypes).mT.softmax(dim=1)
            centres = (sums + assignments @ queries) / (counts + assignments.sum(dim=2))[..., None]
            prototypes = prototypes.lerp(centres, self.rate)
        return self._compute_logits(queries, prototypes)

    def _compute_logits(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        """A query's own length adds the same to each of its squared distances, so it is left out."""
        squared_norms = prototypes.square().sum(dim=2, keepdim=True)
        return balance_logits(self.scale * (2 * (prototypes @ queries.mT) - squared_norms).mT, self.sinkhorn_steps)
