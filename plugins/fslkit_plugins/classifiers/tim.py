"""Transductive information maximisation (Boudiaf et al., 2020)."""

import torch
from torch import Tensor

from fslkit import Support, option
from fslkit_plugins.classifiers.finetune import CosineTuner
from fslkit_plugins.classifiers.normalisation import compute_cosines


class Tim(CosineTuner):
    """Boudiaf et al. (2020): fine-tuning that also maximises the information between queries and their labels."""

    steps: int = option(50, "Steps of Adam for each episode.", at_least=0, at_most=100_000)
    balance: float = option(1.0, "The weight of the entropy of the queries' mean prediction.", at_least=0)
    confidence: float = option(0.1, "The weight of the penalty on each query's own entropy.", at_least=0)

    @property
    def transductive(self) -> bool:
        return True

    def get_unused_options(self) -> dict[str, str]:
        return {} if self.steps else dict.fromkeys(("learning_rate", "balance", "confidence"), "steps above 0")

    def compute_loss(self, log_probabilities: Tensor, labels: Tensor) -> Tensor:
        query_log_probabilities = log_probabilities[..., labels.shape[1] :]
        probabilities = query_log_probabilities.exp()
        conditional_entropy = -(probabilities * query_log_probabilities).sum(dim=1).mean(dim=1)
        marginal_entropy: Tensor = torch.special.entr(probabilities.mean(dim=2)).sum(dim=1)
        cross_entropy = super().compute_loss(log_probabilities, labels)
        return cross_entropy + self.confidence * conditional_entropy - self.balance * marginal_entropy

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        weights = self.fit_weights(support, prototypes, torch.cat([support.features, queries], dim=1))
        return self.scale * compute_cosines(queries, weights)
