"""Model-agnostic meta-learning (Finn et al., 2017), and ANIL (Raghu et al., 2020), which adapts only the head."""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslkit import AdaptationTask, Adapter, FslError, option


class Maml(Adapter):
    """Gradient descent on the support's cross-entropy, from weights that training optimises through those steps."""

    steps: int = option(1, "Inner steps in training.", at_least=1, at_most=1000)
    test_steps: int | None = option(None, "Inner steps in scoring. By default, as in training.", at_least=1)
    learning_rate: float = option(0.1, "Of the inner steps.", above=0)
    first_order: bool = option(False, "Treat the inner gradients as constants, which omits second derivatives.")
    scope: Literal["all", "head"] = option("all", "The weights to adapt. head leaves the backbone's, as ANIL does.")
    query_statistics: bool = option(
        False, "Score with batch norm on the queries' joint statistics, as the paper does. It is then transductive."
    )

    @property
    def transductive(self) -> bool:
        return self.query_statistics

    def setup_model(self, model: nn.Module) -> None:
        excluded = ("backbone.",) if self.scope == "head" else ()
        trainable = (name for name, each in model.named_parameters() if each.requires_grad)
        self.parameter_names = [name for name in trainable if not name.startswith(excluded)]
        if not self.parameter_names:
            raise FslError("maml has no weights to adapt. Set classifier=linear, or adapt a backbone with scope=all.")

    def adapt(self, task: AdaptationTask) -> list[Mapping[str, Tensor]]:
        """Scoring needs only the last state, so it keeps no other."""
        states: list[Mapping[str, Tensor]] = []
        state = {name: task.state[name] for name in self.parameter_names}
        for _ in range(self.steps if self.training else self.test_steps or self.steps):
            loss = functional.cross_entropy(task.compute_logits(state), task.labels)
            create_graph = self.training and not self.first_order
            gradients = torch.autograd.grad(
                loss, list(state.values()), create_graph=create_graph, materialize_grads=True
            )
            state = {
                name: value - self.learning_rate * gradient
                for (name, value), gradient in zip(state.items(), gradients, strict=True)
            }
            states = [*states, state] if self.training else [state]
        return states
