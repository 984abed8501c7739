import pytest
import torch

from fslkit import Draw
from fslkit.training.learner import Learner
from fslkit_plugins.augmentations.noise import Noise
from fslkit_plugins.backbones.conv4 import Conv4
from fslkit_plugins.backbones.resnet12 import ResNet12
from helpers import run

BATCHES = ["pseudo_labeller=instance", "sampler={name='clusters',ways=16,shots=1,queries=0}", "precision=float32"]


@pytest.mark.parametrize("loss", [["loss={softmax='none',reconstruction={filters=8}}", *BATCHES], ["loss=all_classes"]])
def test_the_loss_falls(tiny, loss):
    first, *_, last = (each["loss"] for each in run(tiny, *loss, "train.episodes=150").metrics if "loss" in each)
    assert sum(last.values()) < 0.95 * sum(first.values())


@pytest.mark.parametrize("name", ["infogan", "bigan"])
def test_every_weight_of_a_gan_moves_and_has_one_optimiser(tiny, name, monkeypatch):
    snapshots, update_weights = [], Learner.update_weights

    def record_parameters(learner):
        snapshots.append((learner, [each.detach().clone() for each in learner.parameters()]))
        return update_weights(learner)

    monkeypatch.setattr(Learner, "update_weights", record_parameters)
    run(tiny, *BATCHES, f"loss={name}", f"loss.{name}.filters=4", "train.episodes=3")
    (learner, before), _, (_, after) = snapshots
    assert not any(torch.equal(*pair) for pair in zip(before, after, strict=True) if pair[0].ndim > 1)
    optimisers = [*learner.optimisers, *learner.get_loss_optimisers()]
    assert sum(len(each.param_groups[0]["params"]) for each in optimisers) == len(before)


def test_noise_is_gaussian():
    draw = Draw(torch.Generator().manual_seed(0), torch.arange(50))
    noise = (Noise(deviation=0.05)(torch.full((50, 1, 40, 40), 0.5), draw) - 0.5) / 0.05
    assert [noise.mean(), noise.std(), noise.pow(4).mean()] == pytest.approx([0, 1, 3], abs=0.1)


def test_resnet12_has_the_published_size():
    (network := ResNet12()).build(True)
    assert round(sum(each.numel() for each in network.parameters()) / 1e6, 1) == 8.0
    assert network(torch.rand(2, 3, 32, 32)).flatten(1).shape == (2, 512)


def test_eight_orientations_make_distances_invariant_to_rotation_and_mirroring():
    (network := Conv4(size=16, filters=8, orientations=8)).build(True)
    images = torch.rand(3, 3, 16, 16)
    assert network(images).shape == network.eval()(images).shape
    plain, *others = (torch.pdist(network(each).flatten(1)) for each in (images, images.mT, images.flip(2)))
    for each in others:
        torch.testing.assert_close(each, plain, rtol=1e-3, atol=1e-5)
