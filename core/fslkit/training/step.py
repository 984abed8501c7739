"""Computes the values of one training step on demand."""

from functools import cached_property

import attrs
import torch
from torch import Tensor

from fslkit.base.errors import FslError
from fslkit.contracts.augmentation import resize_images
from fslkit.contracts.backbone import Backbone
from fslkit.contracts.draw import Draw
from fslkit.contracts.episodes import Episodes
from fslkit.contracts.support import Support
from fslkit.data.images.format import ImageFormat
from fslkit.model.adaptation import AdaptedEpisode
from fslkit.model.episodes import ClassDescriptions, split_episodes
from fslkit.model.split_loader import SplitLoader


class TrainingStep:
    """Implements `Step`, which documents each value."""

    def __init__(
        self,
        loader: SplitLoader,
        episode: Episodes,
        descriptions: ClassDescriptions,
        generator: torch.Generator,
        max_class_size: int | None = None,
        image_size: int | None = None,
    ) -> None:
        """`image_size` is the shorter side of the step's images. By default, they have the backbone's size."""
        self._loader, self._model, self._episode = loader, loader.model, episode
        self._descriptions, self._generator, self._image_size = descriptions, generator, image_size
        self._rows = episode.rows[0]
        self.labels: Tensor = torch.cat([episode.support_labels[0], episode.query_labels[0]])
        self.query_labels: Tensor = episode.query_labels
        self.max_class_size = max_class_size or len(self.labels)

    @property
    def classes(self) -> Tensor:
        return self._episode.classes[0, self.labels]

    @property
    def backbone(self) -> Backbone | None:
        return self._model.backbone

    def embed(self, images: Tensor) -> Tensor:
        return self._model.embed(images)

    @property
    def clean_images(self) -> Tensor:
        return self._crop_views(self._resized_images)[: len(self.labels)]

    @property
    def images(self) -> Tensor:
        return self._images[: len(self.labels)]

    @property
    def features(self) -> Tensor:
        return self._features[: len(self.labels)]

    @property
    def embeddings(self) -> Tensor:
        return self._embeddings[: len(self.labels)]

    @cached_property
    def support(self) -> Support:
        return self._select_support(self._embeddings)

    def _select_support(self, embeddings: Tensor) -> Support:
        if not (sampler := self._model.recipe.sampler).component_class.episodic:
            raise FslError(
                f"A loss needs an episode's support, but the sampler '{sampler.name}' draws plain batches. Use a "
                "sampler that draws episodes, or only losses over all the classes."
            )
        return split_episodes(self._episode, embeddings[None], self._descriptions)[0]

    @property
    def queries(self) -> Tensor:
        return self.embeddings[None, self._episode.support.shape[1] :]

    @cached_property
    def prototypes(self) -> Tensor:
        return self._model.classifier.represent(self.support)

    @cached_property
    def logits(self) -> Tensor:
        if self._model.adapter is None:
            return self._model.logits(self.queries, self.prototypes, self.support)
        return self._compute_adapted_logits(-1)

    @cached_property
    def inner_logits(self) -> list[Tensor]:
        step_count = 1 if self._model.adapter is None else len(self._adapted.inner_states)
        return [*map(self._compute_adapted_logits, range(step_count - 1)), self.logits]

    @property
    def _network_inputs(self) -> Tensor:
        return self.features if self._model.backbone is None else self.images

    @cached_property
    def _adapted(self) -> AdaptedEpisode:
        support = self._select_support(self.labels.new_empty(len(self._rows), 0))
        return AdaptedEpisode(self._model, self._network_inputs[: self._episode.support.shape[1]], support)

    def _compute_adapted_logits(self, inner_step: int) -> Tensor:
        return self._adapted.compute_query_logits(self._network_inputs[self._episode.support.shape[1] :], inner_step)

    def compute_finiteness_probes(self) -> dict[str, Tensor]:
        """For each stage that has been computed, in order, the sum of its output, which is finite if that is."""
        stages = {"augmentation": "_images", "backbone": "_features", "classifier": "_embeddings"}
        sums = {slot: vars(self)[name].detach().sum() for slot, name in stages.items() if name in vars(self)}
        if "logits" in vars(self):  # minus infinity may rule a class out
            sums["scores"] = self.logits.detach().clamp_min(-1).sum()
        return sums

    @cached_property
    def _draw(self) -> Draw:
        """Each unlabelled row counts as a class of its own."""
        singleton_labels = torch.arange(len(self.labels), len(self._rows), device=self.labels.device)
        return Draw(self._generator, torch.cat([self.labels, singleton_labels]))

    @cached_property
    def _views(self) -> Tensor:
        return self._draw.uniform(0, self._loader.views).long()

    @cached_property
    def _stored_images(self) -> Tensor:
        return self._loader.load_images(self._rows)

    @cached_property
    def _image_format(self) -> ImageFormat:
        """The backbone's format, scaled to `image_size`."""
        image = self._model.image
        assert image is not None
        if self._image_size is None:
            return image
        scale = self._image_size / min(image.height, image.width)
        return attrs.evolve(image, height=round(scale * image.height), width=round(scale * image.width))

    @cached_property
    def _resized_images(self) -> Tensor:
        return resize_images(self._stored_images, self._image_format.stored_size)

    def _crop_views(self, images: Tensor) -> Tensor:
        crops = self._image_format.view(images)
        for view in range(1, self._loader.views):
            crops = torch.where(self._views[:, None, None, None] == view, self._image_format.view(images, view), crops)
        return crops

    @cached_property
    def _images(self) -> Tensor:
        if not self._model.augmentations:
            return self._crop_views(self._resized_images)
        images, size = self._stored_images, self._image_format.stored_size
        for index, augmentation in enumerate(self._model.augmentations):
            if index == 0 and images.shape[2:] != size:
                images = augmentation.forward_at_size(images, self._draw, size)
            else:
                images = augmentation(images, self._draw)
        if self._model.recipe.train.augment == "queries":
            support_count = self._episode.support.shape[1]
            images = torch.cat([self._resized_images[:support_count], images[support_count:]])
        return self._crop_views(images)

    @cached_property
    def _features(self) -> Tensor:
        if self._model.frozen and not self._model.augmentations:
            return self._loader.frozen_views[self._views, self._rows]
        return self.embed(self._images)

    @cached_property
    def _embeddings(self) -> Tensor:
        return self._model.classifier.project(self._features)
