"""Random numbers for augmentations."""

import attrs
import torch
from torch import Tensor


@attrs.frozen(eq=False)
class Draw:
    """Generates `[N, *shape]` random values on the device: one draw per image of the batch."""

    generator: torch.Generator
    labels: Tensor
    """`[N]`: each image's class in the episode, from 0 to N - 1 at most."""
    shared: bool = False

    def per_class(self) -> "Draw":
        """A `Draw` whose values are shared by the images of each class, for transforms that create new classes."""
        return attrs.evolve(self, shared=True)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        values = torch.rand(len(self.labels), *shape, generator=self.generator, device=self.labels.device)
        return (values[self.labels] if self.shared else values) * (high - low) + low

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability
