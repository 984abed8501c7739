"""Embeds any number of image inputs, in constant memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fslkit.base.errors import FslError, format_list
from fslkit.base.events import track_progress
from fslkit.data.image_inputs import ImageInput, get_image_name, read_image_input
from fslkit.data.images.decoding import Pixels
from fslkit.data.images.files import Page, UnreadableImageError
from fslkit.model.embedder import Embedder
from fslkit.model.extractor import FeatureExtractor
from fslkit.model.extractor import pad_batch as pad_batch
from fslkit.storage.cache.features import Features
from fslkit.storage.content_digests import compute_file_digest, compute_row_digests

_MIN_CHUNK_SIZE = 64
_MAX_PREDICT_CACHE_FEATURES = 16384
"""64 kB for each image. A larger output, such as a feature map, could take more space than the photo."""


class Embedded(NamedTuple):
    name: str
    features: Features | None
    error: str | None
    """The error message, if `features` is None."""


class _Prepared(NamedTuple):
    name: str
    digest: int | None
    """The key in the feature cache, or None if the image cannot be read."""
    content: Path | Page | Pixels | str
    """A file or page that is decoded only on a cache miss, pixels at the stored size, or an error message."""


def stream_features(embedder: Embedder, images: Iterable[ImageInput], *, store_all: bool) -> Iterator[list[Embedded]]:
    """Chunks of results, in the order of `images`. Cached features are used, and the others are computed.

    With `store_all`, all new features are cached, and are bit-exact whatever else the call holds. Without it, a batch
    larger than one photo is not padded, and only the features of files in full batches are cached, so that video
    frames do not fill the disk.
    """
    extractor, thread_count = FeatureExtractor(embedder), torch.get_num_threads()
    caches_files = embedder.model.feature_size <= _MAX_PREDICT_CACHE_FEATURES
    compute_multipage_digest = lru_cache(thread_count)(compute_file_digest)

    def prepare_image(index: int, image: ImageInput) -> _Prepared:
        name = get_image_name(image, index)
        try:
            if isinstance(image, Path):
                return _Prepared(name, compute_file_digest(image), image)
            if isinstance(image, Page):  # as in `ImageFiles.digests`
                return _Prepared(name, compute_multipage_digest(image.path) ^ (image.number - 1), image)
            pixels = read_image_input(image, embedder.image)
            return _Prepared(name, int(compute_row_digests(pixels[None])[0]), pixels)
        except OSError as error:
            return _Prepared(name, None, str(error))
        except UnreadableImageError as error:
            return _Prepared(name, None, error.reason)

    def prepare_chunk() -> list[_Prepared]:
        """At most `thread_count` full-size images are waiting to be resized at any time."""
        futures, in_memory = [], deque[Future[_Prepared]]()
        for index, image in islice(numbered_images, extractor.get_chunk_size(_MIN_CHUNK_SIZE)):
            futures.append(pool.submit(prepare_image, index, image))
            if not isinstance(image, Path | Page):
                in_memory.append(futures[-1])
            if len(in_memory) > thread_count:
                in_memory.popleft().result()
        return [future.result() for future in futures]

    def decode_content(content: Path | Page | Pixels | str) -> Pixels | str:
        try:
            return read_image_input(content, embedder.image) if isinstance(content, Path | Page) else content
        except UnreadableImageError as error:
            return error.reason

    def load_pixels(contents: dict[int, Path | Page | Pixels | str], digests: list[int]) -> list[tuple[int, Tensor]]:
        """Also replaces the content of an unreadable file by its error message."""
        decoded = dict(zip(digests, pool.map(decode_content, [contents[each] for each in digests]), strict=True))
        contents |= decoded
        return [
            (digest, torch.from_numpy(each.copy())) for digest, each in decoded.items() if not isinstance(each, str)
        ]

    numbered_images = enumerate(images)
    with ThreadPoolExecutor(thread_count) as pool:
        while chunk := prepare_chunk():
            contents = {each.digest: each.content for each in chunk if each.digest is not None}
            files = {digest for digest, each in contents.items() if caches_files and isinstance(each, Path | Page)}
            features = extractor.extract(
                contents, partial(load_pixels, contents), storable=None if store_all else files
            )
            yield [
                Embedded(name, features[digest], None)
                if digest in features
                else Embedded(name, None, str(content if digest is None else contents[digest]))
                for name, digest, content in chunk
            ]


def embed_images(embedder: Embedder, images: list[ImageInput]) -> Iterator[Embedded]:
    """Caches the features, unless there is a single image, which must not cost a full batch."""
    embedded = (each for chunk in stream_features(embedder, images, store_all=len(images) > 1) for each in chunk)
    return track_progress(embedded, "Embedding images", len(images))


def extract_features(embedder: Embedder, images: list[ImageInput]) -> Tensor:
    """`[N, D]`. Raises `FslError` if any image cannot be read, after the others have been cached."""
    features, errors = np.empty((len(images), embedder.model.feature_size), np.float32), []
    for row, each in enumerate(embed_images(embedder, images)):
        if each.features is None:
            errors.append(f"{each.name} ({each.error})")
        else:
            features[row] = each.features
    if errors:
        raise FslError(f"Cannot read {len(errors)} of the images. Replace or remove: {format_list(errors, 20)}")
    return torch.from_numpy(features)
