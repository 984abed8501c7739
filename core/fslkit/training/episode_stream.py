"""Draws training episodes in blocks, each from its own seed, so that a run can resume at any episode."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from fslkit.base.seeding import derive_seed
from fslkit.contracts.episodes import Classes, Episodes
from fslkit.contracts.sampler import Sampler
from fslkit.storage.tensors import Tensors

_BLOCK_SIZE = 256


class EpisodeStream:
    def __init__(self, sampler: Sampler, seed: int, device: torch.device) -> None:
        self._sampler, self._seed, self._device = sampler, seed, device
        self._state_before_block: Tensors = {}

    def iterate(self, classes: Classes, round_index: int, start: int) -> Iterator[tuple[Episodes, int]]:
        """Yield the round's episodes from index `start`, without end, each with its `Step.max_class_size`."""
        for block_index in itertools.count(start // _BLOCK_SIZE):
            rng = np.random.default_rng(derive_seed(self._seed, "sampler", round_index, block_index))
            self._state_before_block = {name: each.clone() for name, each in self._sampler.state_dict().items()}
            block = self._sampler.sample(classes, _BLOCK_SIZE, rng)
            max_class_size, block = block.compute_max_class_size(), block.to(self._device)
            for index in range(max(0, start - block_index * _BLOCK_SIZE), _BLOCK_SIZE):
                yield block[index % len(block) : index % len(block) + 1], max_class_size

    def get_sampler_state(self, next_index: int) -> Tensors:
        """The state to resume from at episode `next_index`. Within a block, a resumed run draws that block again."""
        return self._state_before_block if next_index % _BLOCK_SIZE else self._sampler.state_dict()
