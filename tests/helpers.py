import os
import re
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import fslkit
from fslkit.base.events import Notice, subscribe_observer
from fslkit.cli import main
from fslkit.storage.tensors import load_tensors

TINY_RECIPE = """
[dataset]
name = "folder"
root = "{root}"

[backbone]
name = "conv4"
size = 16
filters = 12
channels = 1

[sampler]
ways = 4
shots = 1
queries = 2

[loss.softmax]

[train]
episodes = 12
learning_rate = 0.01

[evaluate]
ways = 3
shots = 1
queries = 3
episodes = 20
"""

VECTORS = ["dataset=blobs", "backbone=none"]
CLUSTERING = ["pseudo_labeller=kmeans", "pseudo_labeller.clusters=8", "sampler=clusters", "sampler.queries=2"]
ZERO_SHOT = [*VECTORS, "classifier=attribute_mlp", "classifier.dimensions=16", "sampler.shots=0", "evaluate.shots=0"]

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")),
]


def write_classes(folder, classes, each, seed=0, prefix="class", noise=40):
    """Each class is a coarse random pattern, and each image that pattern with noise."""
    rng = np.random.default_rng(seed)
    for number in range(classes):
        pattern = rng.uniform(0, 255, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
        (folder / f"{prefix}{number:02}").mkdir(parents=True)
        for copy in range(each):
            pixels = (pattern + rng.normal(0, noise, pattern.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{prefix}{number:02}" / f"{copy}.png")
    return folder


def blobs(classes, each, size=16, spread=0.3, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(classes).repeat(each)
    points = rng.normal(size=(classes, size))[labels] + spread * rng.normal(size=(len(labels), size))
    return torch.from_numpy(points).float(), labels


def get_test_data_directory():
    """Return the directory of the real data sets, or skip the test if it is absent."""
    directory = Path(os.environ.get("FSL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
    if not directory.is_dir():
        pytest.skip(f"needs the real data: {directory} is absent, so set FSL_TEST_DATA")
    return directory


def run(recipe, *overrides, device="cpu", **options):
    return fslkit.run(recipe, overrides, progress=False, device=device, **options)


def ablate(source, *vary, **options):
    return fslkit.ablate(source, vary, progress=False, device="cpu", **options)


def fsl(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)


def fit(*given, device="cpu", **options):
    return fslkit.fit(*given, progress=False, device=device, **options)


def figures(study):
    return [[(each.by_seed, each.ci95) for each in arm.results] for arm in study.summary.arms]


def refusal(recipe, *overrides):
    with pytest.raises(fslkit.FslError) as caught:
        fslkit.check(recipe, overrides, progress=False)
    return str(caught.value)


def weights(finished):
    return load_tensors(finished.weights_file)[0]["model"]


def have_same_weights(one, other):
    first, second = weights(one), weights(other)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def capture_notices(action):
    """What `action` returns, and all that it told the user."""
    said = []
    with subscribe_observer(lambda event: said.append(event.text) if isinstance(event, Notice) else None):
        return action(), "\n".join(said)


def fake_step(embeddings, labels, shots=1):
    """What the losses read of a step. The first `shots` rows of each class must come first."""
    ways = int(labels.max()) + 1
    support = fslkit.Support(embeddings[None, : ways * shots], labels[None, : ways * shots], ways)
    return SimpleNamespace(embeddings=embeddings, labels=labels, support=support, prototypes=support.means())
