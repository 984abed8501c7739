"""The one cached feature extractor, for runs, studies, `fit`, `cluster` and `predict`."""

from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from itertools import islice

import torch
from torch import Tensor

from fslkit.base.errors import FslError, add_memory_advice
from fslkit.model.embedder import Embedder, check_finite_features
from fslkit.storage.cache.features import FeatureCache, Features

PixelLoader = Callable[[list[int]], Iterable[tuple[int, Tensor]]]
"""From digests to each readable one's digest and uint8 `[H, W, C]` pixels."""

_MAX_CHEAP_BATCH_PIXELS = 256 * 256
"""A batch of at most this many pixels costs no more than one photo."""


def pad_batch(rows: Tensor, size: int) -> Tensor:
    """Append zero rows up to `size`. Kernels round differently at each batch size, so a fixed size is bit-exact."""
    return torch.cat([rows, rows.new_zeros(size - len(rows), *rows.shape[1:])])


class FeatureExtractor:
    """The features of one view of images, by content digest, while the backbone's weights are constant.

    The cache holds only features computed at the full batch size, so they do not depend on who computed them.
    """

    def __init__(self, embedder: Embedder, view: int = 0, reader_key: object = None) -> None:
        """`reader_key` identifies the code that decodes the images, if it is not fslkit's own."""
        self.embedder, self.view = embedder, view
        self.key = (embedder.key, embedder.model.device.type, view, reader_key)

    def get_chunk_size(self, min_size: int) -> int:
        """The number of digests to pass to `extract` at a time: whole batches, so that few are padded."""
        return self.embedder.batch_size * -(-min_size // self.embedder.batch_size)

    def extract(
        self, digests: Iterable[int], load_pixels: PixelLoader, *, storable: Container[int] | None = None
    ) -> dict[int, Features]:
        """`[D]` for each digest that is cached or that `load_pixels` can read.

        By default, a partial batch is padded and all new features are stored. With `storable`, a partial batch is
        padded only if that is cheap, and only those digests are stored, if they were in a full batch.
        """
        distinct = list(dict.fromkeys(digests))
        with FeatureCache.locked(*self.key) as cache:
            features = cache.get(distinct)
        if not (missing := [digest for digest in distinct if digest not in features]):
            return features
        batch_size, image = self.embedder.batch_size, self.embedder.image
        pads = storable is None or batch_size * image.height * image.width <= _MAX_CHEAP_BATCH_PIXELS
        loaded, exact_digests = iter(load_pixels(missing)), list[int]()
        while batch := dict(islice(loaded, batch_size)):
            pixels = torch.stack(list(batch.values()))
            embedded = self._embed(pad_batch(pixels, batch_size) if pads else pixels, len(batch))
            features |= zip(batch, embedded, strict=True)
            exact_digests += batch if pads or len(batch) == batch_size else []
        if new := {digest: features[digest] for digest in exact_digests if storable is None or digest in storable}:
            ignored_errors = () if storable is None else (FslError,)  # a full disk must not stop a prediction
            with suppress(*ignored_errors), FeatureCache.locked(*self.key) as cache:
                cache.put(new)
        return features

    def _embed(self, pixels: Tensor, image_count: int) -> Features:
        model = self.embedder.model
        with model.use_eval_mode(), add_memory_advice("Lower backbone.size, or use a smaller backbone."):
            return check_finite_features(self.embedder(pixels, self.view)[:image_count], model).cpu().numpy()
