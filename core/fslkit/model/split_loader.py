"""Loads a split's pixels and features onto the device, through the pixel and feature caches."""

import warnings
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from fslkit.base.devices import get_library_versions, has_free_memory
from fslkit.base.digests import compute_digest
from fslkit.base.errors import FslError, add_memory_advice
from fslkit.base.events import track_progress
from fslkit.contracts.classifier import Classifier
from fslkit.data.images.decoding import Pixels
from fslkit.data.images.format import VIEW_COUNTS, ImageFormat, to_unit_range
from fslkit.data.items import Images, JoinedImages, Vectors
from fslkit.model import row_storage
from fslkit.model.embedder import Embedder, check_finite_features
from fslkit.model.extractor import FeatureExtractor
from fslkit.model.network import Model
from fslkit.model.row_storage import HostTensor, collect_rows
from fslkit.storage.cache.arrays import load_cached_array
from fslkit.storage.cache.entries import lock_cache_entry

_MIN_CHUNK_SIZE = 128
"""Images whose features are cached at a time. An interrupted run keeps the chunks that it finished."""
_UNCACHED_CHUNK_SIZE = 1024
_MAX_PROJECTION_ROWS = 8192
_MAX_PROJECTION_ELEMENTS = 1 << 25


def load_cached_pixels(images: Images, image_format: ImageFormat, reader_key: object) -> Tensor:
    """uint8 `[N, H, W, C]`, memory-mapped from the cache."""

    def decode_images(start: int) -> Iterator[Pixels]:
        return track_progress(images.read_from(start, image_format), "Decoding images", len(images) - start)

    decoding = (image_format.fit, image_format.interpolation, image_format.decoder_version, image_format.white_level)
    shape = (len(images), *image_format.stored_size, image_format.channels)
    key = compute_digest(images.digests, reader_key, *decoding)
    pixels = load_cached_array("pixels", key, shape, np.uint8, decode_images)
    with warnings.catch_warnings(action="ignore"):  # torch warns that it is read-only
        return torch.from_numpy(pixels)


class SplitLoader:
    """One split's items, in the formats that one model takes. Shapes: N items, V views, D features."""

    def __init__(self, items: Images | Vectors, model: Model, *, training: bool = False) -> None:
        self.items, self.model, self.training = items, model, training
        self.views = VIEW_COUNTS[model.backbone.views] if training and model.backbone else 1

    @cached_property
    def pixels(self) -> Tensor:
        """uint8 `[N, H, W, C]` at the stored size, on the device if it has room."""
        if isinstance(self.items, Vectors) or self.model.image is None:
            raise FslError("This needs images, but the data set holds feature vectors. Use one with images.")
        pixels = load_cached_pixels(self.items, self.model.image, self._reader_key)
        return pixels.to(self.model.device) if has_free_memory(self.model.device, pixels.nbytes) else pixels

    @cached_property
    def _reader_key(self) -> tuple[object, ...]:
        """For cache keys: the code that produces the pixels."""
        assert isinstance(self.items, Images)
        dataset = self.model.recipe.dataset
        return self.items.reader, dataset and dataset.listing.version, get_library_versions()

    def prepare(self) -> None:
        """Decode the images or extract the frozen features now, and not on first use."""
        _ = self.frozen_views if self.model.frozen and not (self.training and self.model.augmentations) else self.pixels

    def load_images(self, rows: Tensor) -> Tensor:
        """`[len(rows), C, H, W]` from 0 to 1, at the stored size."""
        return to_unit_range(self._select_pixels(rows).to(self.model.device))

    def load_inputs(self, rows: Tensor) -> Tensor:
        """The network's input for these rows when scoring: preprocessed images, or feature vectors."""
        if self.model.backbone is None:
            return self.load_features()[rows]
        return self._embedder.preprocess(self._select_pixels(rows))

    def load_features(self) -> Tensor:
        """`[N, D]`: the backbone's features of the centre view, under the current weights."""
        return self._load_centre_features().to(self.model.device)

    def compute_embeddings(self, features: Tensor | None = None) -> Tensor:
        """`[N, D]`: those features, projected by the classifier.

        A caller may pass the `features` of the model that `with_heads` derived this one from. They are used unless
        the new classifier selected another output.
        """
        model = self.model
        if features is None or model.output_name != model.trained_output_name:
            features = self._load_centre_features()
        if features.nbytes > row_storage.MAX_RESIDENT_BYTES and type(model.classifier).project is Classifier.project:
            return features.to(model.device)
        batches = features.split(max(1, min(_MAX_PROJECTION_ROWS, _MAX_PROJECTION_ELEMENTS // features.shape[1])))
        with model.use_eval_mode():
            projected = (model.classifier.project(batch.to(model.device)) for batch in batches)
            return collect_rows(projected, len(features), model.device).to(model.device)

    @cached_property
    def frozen_views(self) -> Tensor | HostTensor:
        """`[V, N, D]`: a frozen backbone's features of each view, to index with `[views, rows]`."""
        features = self._frozen_centre_features
        if self.views > 1:
            others = chain.from_iterable(map(self._iterate_frozen_features, range(1, self.views)))
            features = collect_rows(chain([features], others), self.views * len(features), self.model.device)
        features = features.unflatten(0, (self.views, -1))
        return features if features.device.type == self.model.device.type else HostTensor(features, self.model.device)

    def _load_centre_features(self) -> Tensor:
        if self.model.frozen:
            return self._frozen_centre_features
        with self.model.use_eval_mode(), add_memory_advice("Lower backbone.size, or use a smaller backbone."):
            return collect_rows(self._iterate_uncached_features(), len(self.items), self.model.device)

    def _iterate_uncached_features(self) -> Iterator[Tensor]:
        chunks = torch.arange(len(self.items)).split(_UNCACHED_CHUNK_SIZE)
        for rows in track_progress(chunks, "Embedding images", len(chunks)):
            batches = rows.to(self.pixels.device).split(self._embedder.batch_size)
            features = torch.cat([self._embedder(self._select_pixels(batch)) for batch in batches])
            yield check_finite_features(features, self.model)

    @cached_property
    def _frozen_centre_features(self) -> Tensor:
        if isinstance(self.items, Vectors):
            return torch.from_numpy(self.items.features).to(self.model.device)
        return collect_rows(self._iterate_frozen_features(0), len(self.items), self.model.device)

    def _iterate_frozen_features(self, view: int) -> Iterator[Tensor]:
        assert isinstance(self.items, Images)
        if isinstance(self.items, JoinedImages):  # each part has its own entry in the pixel cache
            for part in self.items.parts:
                yield from SplitLoader(part, self.model)._iterate_frozen_features(view)
            return
        extractor = FeatureExtractor(self._embedder, view, self._reader_key if self.items.reader.strip() else None)
        chunks = torch.arange(len(self.items)).split(extractor.get_chunk_size(_MIN_CHUNK_SIZE))
        task = "Embedding images" if view == 0 else f"Embedding view {view + 1}"
        for rows in track_progress(chunks, task, len(chunks)):
            digests = self.items.digests[rows.numpy()].tolist()
            load_pixels = partial(self._load_pixels, dict(zip(digests, rows.tolist(), strict=True)))
            with lock_cache_entry("features", *extractor.key, "runs"):  # so that parallel runs embed a chunk once
                features = extractor.extract(digests, load_pixels)
            yield torch.from_numpy(np.stack([features[digest] for digest in digests]))

    def _load_pixels(self, row_by_digest: dict[int, int], digests: list[int]) -> Iterator[tuple[int, Tensor]]:
        return ((digest, self.pixels[row_by_digest[digest]]) for digest in digests)

    def _select_pixels(self, rows: Tensor) -> Tensor:
        return self.pixels.index_select(0, rows.to(self.pixels.device))

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self.model, training=self.training)
