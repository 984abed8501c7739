"""Imposes the limits of torch 2.9's MPS backend on the CPU."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from fslkit_plugins.backbones import winograd
from fslkit_plugins.losses.bigan import AdaptiveMeanPool
from fslkit_plugins.pseudo_labellers.adaptive import Adaptive
from helpers import blobs, run


class MpsRules(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        assert name != "unique_dim", "MPS has no unique(dim=...)"
        if name == "_adaptive_avg_pool2d":
            sizes = zip(args[0].shape[-2:], args[1], strict=True)
            assert all(max(pair) % min(pair) == 0 for pair in sizes), "MPS pools only by a whole factor"
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("shape", [(10, 10), (2, 2), (3, 3), (16, 7), (1, 28)])
def test_mean_pool_matches_torch(shape):
    generator = torch.Generator().manual_seed(0)
    maps = torch.randn(2, 4, *shape, generator=generator, requires_grad=True)
    upstream = torch.randn(2, 4, 3, 3, generator=generator)
    actual, expected = AdaptiveMeanPool(3)(maps), functional.adaptive_avg_pool2d(maps, 3)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, maps, upstream) for each in (actual, expected)))


def test_bigan_trains_on_84_pixel_images(tiny):
    with MpsRules():
        finished = run(tiny, "loss=bigan", "loss.bigan.filters=2", "backbone.size=84", "train.episodes=1")
    assert np.isfinite(finished.metrics[0]["loss"]["bigan"])


@pytest.mark.parametrize("backbone", ["conv4", "resnet12"])
@pytest.mark.parametrize("channels", [1, 3])
def test_batch_norm_trains_in_contiguous_format(tiny, monkeypatch, backbone, channels):
    monkeypatch.setattr("fslkit.model.network.choose_memory_format", lambda _: torch.contiguous_format)
    monkeypatch.setattr(winograd, "convolve", partial(functional.conv2d, padding=1))  # it runs only on a CPU
    contiguous_flags, batch_norm = [], functional.batch_norm

    def record_format(maps, *arguments):
        if maps.requires_grad:
            contiguous_flags.append(maps.is_contiguous())
        return batch_norm(maps, *arguments)

    monkeypatch.setattr(functional, "batch_norm", record_format)
    filters = "12" if backbone == "conv4" else "4,4,4,4"
    options = [f"backbone.filters={filters}", "backbone.size=16", f"backbone.channels={channels}"]
    run(tiny, f"backbone={backbone}", *options, "train.episodes=1", "precision=float32")
    assert set(contiguous_flags) == {True}


def test_adaptive_labeller_groups_points():
    points, labels = blobs(4, 12, spread=0.1)
    with MpsRules():
        clusters = Adaptive().label(points, np.random.default_rng(0)).labels
    assert len(set(zip(labels, clusters, strict=True))) == len(set(clusters)) == 4
