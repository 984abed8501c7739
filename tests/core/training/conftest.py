import numpy as np
import pytest
import torch

import fslkit
from fslkit.model.data_sizes import DataSizes
from fslkit.model.episodes import ClassDescriptions
from fslkit.model.split_loader import SplitLoader
from fslkit.recipe.resolver import resolve_network
from fslkit.recipe.tables import TableReader
from fslkit.registry.lookup import Registry
from fslkit.training.learner import Learner
from fslkit.training.optimisers import set_learning_rate

_BASE_OVERRIDES = ["backbone={name='conv4',size=16,filters=4}", "loss=softmax", "precision=float32"]


@pytest.fixture(scope="session")
def create_learner():
    """A function from overrides to a started learner on random images, and two of its 3-way 2-shot episodes."""
    registry = Registry.discover()

    def create(*overrides):
        reader = TableReader(registry)
        recipe = resolve_network(reader.override(reader.override({}, _BASE_OVERRIDES), overrides), registry)
        model = fslkit.Model(recipe, DataSizes(0, 0), torch.device("cpu"), initialise=True)
        loader = SplitLoader(fslkit.Vectors(np.empty((24, 0))), model, training=True)
        shape = (24, *model.image.stored_size, 3)
        loader.pixels = torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
        learner = Learner(loader, ClassDescriptions())
        learner.start_round(0, fslkit.Classes(np.arange(6).repeat(4)))
        learner.rebuild_optimisers()
        set_learning_rate(learner.optimisers, recipe.train.learning_rate)
        episodes = fslkit.Episodes.even(np.arange(6).reshape(2, 3), np.arange(24).reshape(2, 3, 4), 2)
        return learner, episodes[:1], episodes[1:]

    return create
