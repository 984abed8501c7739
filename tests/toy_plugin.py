"""Components for testing the engine, written as an outsider would write them."""

import os
import signal
from pathlib import Path

import attrs
import numpy as np
import torch
from torch import nn

import fslkit
from fslkit import Entry, option
from fslkit_plugins.datasets.folder import Folder
from fslkit_plugins.samplers.episodes import EpisodeSampler


class ToyPlugin:
    @fslkit.hookimpl
    def fsl_dataset(self):
        return [Entry(name.lower(), "", f"toy_plugin:{name}") for name in ("Blobs", "Shuffled", "Tints")]

    @fslkit.hookimpl
    def fsl_backbone(self):
        return [Entry("block_means", "", "toy_plugin:BlockMeans")]

    @fslkit.hookimpl
    def fsl_sampler(self):
        return [Entry("leaky", "", "toy_plugin:LeakySampler")]

    @fslkit.hookimpl
    def fsl_pseudo_labeller(self):
        return [Entry("fading", "", "toy_plugin:Fading")]

    @fslkit.hookimpl
    def fsl_classifier(self):
        return [Entry(name.lower(), "", f"toy_plugin:{name}") for name in ("Centring", "Fitted", "Greedy")]

    @fslkit.hookimpl
    def fsl_loss(self):
        return [Entry(name.lower(), "", f"toy_plugin:{name}") for name in ("Nan", "Linear", "Critic", "Fatal")]


class Blobs(fslkit.Dataset):
    """Feature vectors that are a noisy linear function of their class's attributes."""

    overlap: bool = option(False, "Give the test split a training class's name.")

    def load(self):
        rng = np.random.default_rng(0)
        mixing = rng.normal(size=(6, 10))
        splits = {}
        for name, classes in (("train", 30), ("validation", 6), ("test", 8)):
            attributes, labels = rng.normal(size=(classes, 6)), np.arange(classes).repeat(12)
            features = (attributes @ mixing)[labels] + rng.normal(size=(len(labels), 10))
            names = [f"{'train' if self.overlap else name}{number}" for number in range(classes)]
            splits[name] = fslkit.Split(fslkit.Vectors(features), labels, names, attributes)
        return splits


class Tints(fslkit.Dataset):
    """Images of one noisy colour, which is their class's attributes."""

    classes: tuple[int, int, int] = option((60, 0, 8), "To train, validate and test on.")
    each: int = option(6, "Images a class.")

    def load(self):
        rng, splits = np.random.default_rng(0), {}
        for name, classes in zip(("train", "validation", "test"), self.classes, strict=True):
            colours, labels = rng.uniform(size=(classes, 3)), np.arange(classes).repeat(self.each)
            pixels = (255 * colours[labels, None, None] + rng.normal(0, 5, (len(labels), 16, 16, 3))).clip(0, 255)
            names = [f"{name}{number}" for number in range(classes)]
            splits[name] = fslkit.Split(fslkit.ImageArray(pixels.astype(np.uint8)), labels, names, colours)
        return splits


class Shuffled(Folder):
    split: str = option("train", "The split whose labels are shuffled.")

    def load(self):
        splits = super().load()
        labels = np.random.default_rng(0).permutation(splits[self.split].labels)
        return {**splits, self.split: attrs.evolve(splits[self.split], labels=labels)}


class BlockMeans(fslkit.Backbone):
    """Stands in for a pretrained backbone that takes a centre crop: the mean colour of each of 4 x 4 blocks."""

    pretrained = True

    def build(self, initialise):
        self.gain = nn.Parameter(torch.ones(()))
        return fslkit.ImageFormat(height=16, width=16, crop_share=0.8, mean=(0.5,), std=(0.25,))

    def forward(self, images):
        return self.gain * nn.functional.avg_pool2d(images, 4).flatten(1)


class LeakySampler(EpisodeSampler):
    def sample(self, classes, count, rng):
        episodes = super().sample(classes, count, rng)
        return attrs.evolve(episodes, queries=episodes.support, query_labels=episodes.support_labels)


class Fading(fslkit.PseudoLabeller):
    """Finds clusters in its first round only."""

    rounds_done = 0

    def label(self, features, rng):
        self.rounds_done += 1
        return fslkit.Clustering(np.arange(len(features)) // 8 if self.rounds_done == 1 else np.full(len(features), -1))


class Centring(fslkit.Classifier):
    honest: bool = option(True, "Admit to being transductive.")

    @property
    def transductive(self):
        return self.honest

    def score(self, queries, prototypes, support):
        shift = prototypes.mean(dim=1, keepdim=True) - queries.mean(dim=1, keepdim=True)
        return super().score(queries + shift, prototypes, support)


class Fitted(fslkit.Classifier):
    """Describes a feature by its products with the training classes' means."""

    def build(self, shapes):
        self.register_buffer("means", torch.zeros(1, shapes.features))

    def fit(self, features, labels, attributes):
        self.means = torch.stack([features[labels == each].mean(dim=0) for each in labels.unique()])

    def project(self, features):
        return features @ self.means.T


class Greedy(fslkit.Classifier):
    def score(self, queries, prototypes, support):
        return torch.empty(1 << 36)


class Nan(fslkit.Loss):
    steps = 0

    def forward(self, step):
        self.steps += 1
        return step.embeddings.sum() * (float("nan") if self.steps == 7 else 0)


class Linear(fslkit.Loss):
    """Classifies among all of a round's classes, with a head that it makes anew each round."""

    def build(self, shapes):
        self.features = shapes.features

    def start_round(self, number, classes):
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(self.features, len(classes)))

    def forward(self, step):
        return nn.functional.cross_entropy(self.head(step.embeddings), step.classes)


class Critic(fslkit.Loss):
    """Steps an optimiser of its own, as a GAN's discriminator would."""

    def build(self, shapes):
        self.critic = nn.Linear(shapes.features, 1)
        self.own = torch.optim.Adam(self.critic.parameters(), 0.01)

    def optimisers(self):
        return [self.own]

    def forward(self, step):
        self.own.zero_grad()
        self.critic(step.embed(step.clean_images).detach()).square().mean().backward()
        self.own.step()
        return self.critic(step.features).square().mean()


class Fatal(fslkit.Loss):
    """Kills its process in the middle of training."""

    once: Path | None = option(None, "A file to leave behind. If it is there, nothing happens.")

    def forward(self, step):
        if len(step.labels) > 8 and not (self.once and self.once.exists()):  # the checks' step is smaller
            if self.once:
                self.once.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return step.embeddings.square().mean()


PLUGIN = ToyPlugin()
