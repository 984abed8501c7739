"""Every random draw is a function of the recipe's seed and of a key, such as the component and the step.

A resumed run therefore equals an uninterrupted one, and replacing one component does not change the others' draws.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fslkit.base.digests import compute_digest

CPU = torch.device("cpu")


def derive_seed(*key: int | str) -> int:
    """Return a 60-bit seed that depends only on `key`."""
    return int(compute_digest(key)[:15], 16)


@contextmanager
def use_seed(*key: int | str, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's global generators from `key` for the duration of the context, and then restore their state."""
    seed = derive_seed(*key)
    accelerators = [] if device.type == "cpu" else [device.index or 0]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
