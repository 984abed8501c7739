"""The N-way head of MAML (Finn et al., 2017)."""

from torch import Tensor, nn

from fslkit import Classifier, FslError, Shapes, Support


class Linear(Classifier):
    """One output for each way of a training episode. It ignores the support, so an adapter must fit it to that."""

    @property
    def required_inputs(self) -> frozenset[str]:
        return frozenset({"shots", "adapter"})

    def build(self, shapes: Shapes) -> None:
        self.layer = nn.Linear(shapes.features, shapes.ways)

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        """`[E, Q, D]` to `[E, Q, W]`. An episode with fewer ways uses the first outputs."""
        if support.ways > self.layer.out_features:
            raise FslError(
                f"The linear classifier has sampler.ways = {self.layer.out_features} outputs, and cannot score "
                f"{support.ways} ways. Lower evaluate.ways, or raise sampler.ways."
            )
        logits: Tensor = self.layer(queries)[..., : support.ways]
        return logits
