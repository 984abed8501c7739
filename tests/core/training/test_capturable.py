"""A step of capturable components never reads a tensor's value on the host."""

import pytest
import torch

from fslkit.registry.lookup import Registry
from fslkit.testing.host_reads import HostReadError, forbid_host_reads

DECLARED = [
    f"{each.slot}={each.entry.name}"
    for each in Registry.discover().listings
    if each.slot in ("loss", "augmentation") and each.load().capturable is True
]


def run_guarded_step(learner, *episodes, image_size=None):
    """The first step is unguarded, like the warm-up before a capture."""
    learner.compute_gradients(episodes[0], 4)
    learner.update_weights()
    with forbid_host_reads():
        for index, episode in enumerate(episodes):
            learner.compute_gradients(episode, 4, image_size, accumulate=index > 0)
        learner.update_weights()


@pytest.mark.parametrize("override", DECLARED)
def test_capturable_built_in_reads_no_value(create_learner, override):
    run_guarded_step(*create_learner(override))


@pytest.mark.parametrize("optimiser", ["adam", "adamw", "sgd", "muon"])
def test_training_options_read_no_value(create_learner, optimiser):
    options = ["max_gradient_norm=0.1", "lr_multipliers.backbone.blocks.0=0.1", "episodes_per_step=2"]
    overrides = [f"train.{each}" for each in (*options, f"optimiser={optimiser}")]
    run_guarded_step(*create_learner(*overrides, "augmentation=crop", "backbone.views=flips"), image_size=20)


def test_guard_detects_the_host_search_of_s3(create_learner):
    learner, *episodes = create_learner("loss=s3")
    assert not learner.helpers[0].capturable
    with pytest.raises(HostReadError):
        run_guarded_step(learner, *episodes)


@pytest.mark.parametrize("read", [torch.Tensor.item, torch.Tensor.tolist, torch.nonzero, bool, lambda x: x[x > 0]])
def test_guard_detects_each_kind_of_read(read):
    with forbid_host_reads(), pytest.raises(HostReadError):
        read(torch.ones(1))
