"""A classifier fitted to a support. Shapes: E episodes, W ways, Q queries, D features."""

from torch import Tensor, nn


class Predictor(nn.Module):
    """What `Classifier.build_predictor` returns. A subclass implements `forward`.

    Keep what was fitted in buffers or parameters: `fsl fit` stores the `state_dict`, and `fsl export` traces the
    methods with a dynamic Q.
    """

    prototypes: Tensor | None
    """`[E, W, D]`, equal to `Classifier.represent`, which is otherwise called if a query encoder needs them."""

    def __init__(self, prototypes: Tensor | None = None, **tensors: Tensor) -> None:
        """Register each of `tensors` as a buffer, so that `type(predictor)(**predictor.state_dict())` is a copy."""
        super().__init__()
        for name, tensor in {"prototypes": prototypes, **tensors}.items():
            self.register_buffer(name, tensor)

    def forward(self, queries: Tensor) -> Tensor:
        """`[E, Q, D]` queries, projected and encoded, to `[E, Q, W]` logits. -inf rules a class out."""
        raise NotImplementedError

    def compute_familiarity(self, queries: Tensor, logits: Tensor) -> Tensor:
        """`[E, Q]`, low for a query of no class, from the input and output of `forward`. `--reject` thresholds it.

        Unless this is overridden, `fsl fit` uses that of the default photo classifier wherever there are examples.
        """
        return logits.amax(dim=-1)

    def embed(self, features: Tensor) -> Tensor:
        """`[E, N, D]` projected features to the space in which `fsl predict` finds the nearest example."""
        return features
