"""An episode's forward pass under an adapter. Shapes: S support, Q queries, W ways."""

from collections.abc import Mapping
from functools import partial

import attrs
import torch
from torch import Tensor, nn

from fslkit.base.errors import FslError, format_list
from fslkit.contracts.support import Support
from fslkit.model.network import Model


class _EpisodeNetwork(nn.Module):
    """The components of `model` that an adapter may change, under the names that they have there."""

    def __init__(self, model: Model, support_inputs: Tensor, support: Support) -> None:
        super().__init__()
        for slot, component in model.named_children():
            if slot != "adapter":
                self.add_module(slot, component)
        self._compute = partial(_compute_logits, model, support_inputs, support)

    def forward(self, query_inputs: Tensor | None) -> Tensor:
        return self._compute(query_inputs)


def _compute_logits(model: Model, support_inputs: Tensor, support: Support, query_inputs: Tensor | None) -> Tensor:
    """`[1, Q, W]`. Without `query_inputs`, the support is scored against itself."""

    def embed(inputs: Tensor) -> Tensor:
        return model.classifier.project(inputs if model.backbone is None else model.embed(inputs))[None]

    support = attrs.evolve(support, features=embed(support_inputs))
    queries = support.features if query_inputs is None else embed(query_inputs)
    return model.logits(queries, model.classifier.represent(support), support)


class AdaptedEpisode:
    """Adapts to one episode's support when it is created, and is the adapter's `AdaptationTask`.

    Inputs are `[N, C, H, W]` images from 0 to 1, or `[N, D]` if the model has no backbone. `support` gives the labels
    and class vectors, and its features are not used.
    """

    def __init__(self, model: Model, support_inputs: Tensor, support: Support) -> None:
        assert model.adapter is not None
        self._model, self._adapter, self._is_training = model, model.adapter, model.training
        self._network = _EpisodeNetwork(model, support_inputs, support)
        self.labels = support.labels[0]
        buffers = dict(self._network.named_buffers())
        if not self._is_training:  # no episode may leave its statistics for the next
            buffers = {name: each.clone() for name, each in buffers.items()}
        self.state: Mapping[str, Tensor] = dict(self._network.named_parameters()) | buffers
        with torch.enable_grad():
            self.inner_states = list(self._adapter.adapt(self)) or [self.state]

    def compute_logits(self, state: Mapping[str, Tensor]) -> Tensor:
        return self._call_network(state, None, training=True)[0]

    def compute_query_logits(self, query_inputs: Tensor, inner_step: int = -1) -> Tensor:
        """`[1, Q, W]`, after the inner step with that index."""
        training = self._is_training or self._adapter.transductive
        return self._call_network(self.inner_states[inner_step], query_inputs, training=training)

    def _call_network(self, state: Mapping[str, Tensor], query_inputs: Tensor | None, *, training: bool) -> Tensor:
        if unknown := sorted(state.keys() - self.state.keys()):
            raise FslError(f"The adapter's state has names that task.state lacks: {format_list(unknown)}.")
        self._model.train(training)
        try:
            logits: Tensor = torch.func.functional_call(self._network, {**self.state, **state}, (query_inputs,))
        finally:
            self._model.train(self._is_training)
        return logits
