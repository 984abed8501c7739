"""InfoGAN (Chen et al., 2016)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslkit import Shapes, Step, option
from fslkit_plugins.losses.generator import GenerativeLoss, compute_real_loss


class InfoGan(GenerativeLoss):
    """Chen et al. (2016). The backbone is the discriminator's trunk, and also recovers the generator's codes.

    The value is the discriminator's loss. The generator has an optimiser of its own.
    """

    noise: int = option(26, "Dimensions of the incompressible noise.", at_least=1, at_most=4096)
    categories: int = option(10, "Values of the categorical code.", at_least=2, at_most=4096)
    continuous: int = option(2, "Continuous codes.", at_least=1, at_most=4096)
    generator_rate: float = option(0.001, "The generator's learning rate.", above=0)

    def build(self, shapes: Shapes) -> None:
        # The generator's attribute name is a checkpoint key.
        self.painter = self.create_generator(self.noise + self.categories + self.continuous, shapes)
        self.head = nn.Linear(math.prod(shapes.feature_map), 1 + self.categories + self.continuous)
        self.optimiser = torch.optim.Adam(self.painter.parameters(), self.generator_rate, (0.5, 0.999))

    def optimisers(self) -> Sequence[torch.optim.Optimizer]:
        return [self.optimiser]

    def forward(self, step: Step) -> Tensor:
        count, device = len(step.labels), step.labels.device
        category = torch.randint(self.categories, (count,), device=device)
        codes = 2 * torch.rand(count, self.continuous, device=device) - 1
        noise = torch.randn(count, self.noise, device=device)
        generated = self.painter(torch.cat([noise, functional.one_hot(category, self.categories), codes], dim=1))
        detached = generated.detach().requires_grad_()  # one backbone pass serves both optimisers
        outputs = self.head(step.embed(detached))
        fake, category_logits, predicted_codes = outputs.split([1, self.categories, self.continuous], dim=1)
        information = functional.cross_entropy(category_logits, category) + functional.mse_loss(predicted_codes, codes)
        self.optimiser.zero_grad()
        generated.backward(torch.autograd.grad(compute_real_loss(fake) + information, detached, retain_graph=True))
        self.optimiser.step()
        return compute_real_loss(self.head(step.features)[:, 0]) + compute_real_loss(-fake) + information
