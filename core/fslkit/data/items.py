"""The item collections of a split: images in files, images in memory, or feature vectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain, compress, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fslkit.base.digests import compute_digest
from fslkit.base.errors import FslError, format_list
from fslkit.data.images.decoding import Pixels, fit_array, fit_image, is_uint16, read_image
from fslkit.data.images.files import LOW_DEPTH_SUFFIXES, ImageSource, Page, get_source_path, guard_decoding, list_pages
from fslkit.data.images.format import ImageFormat
from fslkit.data.images.white_levels import WhiteLevels, combine_white_levels, measure_file_levels, measure_sample_level
from fslkit.storage.cache.arrays import load_cached_array
from fslkit.storage.code_digests import compute_code_digest
from fslkit.storage.content_digests import Digests, compute_file_digests, compute_row_digests

_FILES_PER_TASK = 32
_MIN_CACHED_FILE_COUNT = 1000
Mask = NDArray[np.bool_]


class Images(ABC):
    """An ordered set of images."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def compute_digests(self) -> Digests:
        """An int64 for each image, which changes if its content does."""

    @abstractmethod
    def read(self, image_format: ImageFormat) -> Iterator[Pixels]:
        """Yield each image in order, as uint8 `[H, W, C]` at the stored size."""

    @cached_property
    def digests(self) -> Digests:
        return self.compute_digests()

    @property
    def reader(self) -> str:
        """The code digest of a subclass defined outside this module, which is part of the cache key of its pixels."""
        return "" if type(self).__module__ == __name__ else compute_code_digest(type(self))

    def name(self, row: int) -> str:
        """The name of the image at index `row` in messages."""
        return f"image {row}"

    def select(self, mask: Mask) -> "Images":
        return _ImageSubset(self, mask)

    def read_from(self, start: int, image_format: ImageFormat) -> Iterator[Pixels]:
        return islice(self.read(image_format), start, None)

    def measure_white_level(self) -> int | None:
        """The `ImageFormat.white_level` for these images, or None if they all have 8 bits a sample."""
        return combine_white_levels(self.measure_image_levels())

    def measure_image_levels(self) -> WhiteLevels:
        """`[N]`: the white level that each image needs alone, or 0 for an 8-bit image."""
        return np.zeros(len(self), np.int64)

    def expand_pages(self) -> tuple["Images", NDArray[np.int64]]:
        """These images with an item for each page of a multi-page file, and the original index of each item."""
        return self, np.arange(len(self))


class _ImageSubset(Images):
    def __init__(self, source: Images, mask: Mask) -> None:
        self.source, self.mask = source, mask

    def __len__(self) -> int:
        return int(self.mask.sum())

    def compute_digests(self) -> Digests:
        return self.source.digests[self.mask]

    def read(self, image_format: ImageFormat) -> Iterator[Pixels]:
        return compress(self.source.read(image_format), self.mask)

    @property
    def reader(self) -> str:
        return self.source.reader

    def name(self, row: int) -> str:
        return self.source.name(np.flatnonzero(self.mask)[row])

    def measure_image_levels(self) -> WhiteLevels:
        return self.source.measure_image_levels()[self.mask]


class ImageFiles(Images):
    def __init__(self, paths: Sequence[ImageSource]) -> None:
        self.paths = list(paths)

    def __len__(self) -> int:
        return len(self.paths)

    def compute_digests(self) -> Digests:
        if not any(isinstance(source, Page) for source in self.paths):
            return compute_file_digests(list(map(get_source_path, self.paths)))
        files = list(dict.fromkeys(map(get_source_path, self.paths)))
        by_file = dict(zip(files, compute_file_digests(files).tolist(), strict=True))
        page_indices = [source.number - 1 if isinstance(source, Page) else 0 for source in self.paths]
        return np.array([by_file[get_source_path(source)] for source in self.paths], np.int64) ^ page_indices

    def measure_image_levels(self) -> WhiteLevels:
        return self._cache_file_values("white levels", measure_file_levels)

    def expand_pages(self) -> tuple[Images, NDArray[np.int64]]:
        if type(self) is not ImageFiles:  # a subclass may hold more about each file, so `read` refuses its pages
            return super().expand_pages()
        page_counts = self._cache_file_values(
            "page counts", lambda sources: [len(list_pages(each)) for each in sources]
        )
        indices = np.repeat(np.arange(len(self)), page_counts)
        if len(indices) == len(self):
            return self, indices
        pages = (list_pages(each) if count > 1 else [each] for each, count in zip(self.paths, page_counts, strict=True))
        return ImageFiles(list(chain.from_iterable(pages))), indices

    def _cache_file_values(self, name: str, compute: Callable[[list[ImageSource]], Iterable[int]]) -> NDArray[np.int64]:
        """`compute` reads an integer from the header of each file, which is worth caching for a large collection."""
        suffixes = [get_source_path(source).suffix.lower() for source in self.paths]
        if sum(suffix not in LOW_DEPTH_SUFFIXES for suffix in suffixes) < _MIN_CACHED_FILE_COUNT:
            return np.fromiter(compute(self.paths), np.int64)
        key = compute_digest(name, self.digests, suffixes)
        return np.array(
            load_cached_array("digests", key, (len(self),), np.int64, lambda start: compute(self.paths[start:]))
        )

    def name(self, row: int) -> str:
        return str(self.paths[row])

    def read_from(self, start: int, image_format: ImageFormat) -> Iterator[Pixels]:
        if type(self) is not ImageFiles:  # a subclass may hold more about each file
            return super().read_from(start, image_format)
        return ImageFiles(self.paths[start:]).read(image_format)

    def select(self, mask: Mask) -> Images:
        if type(self) is not ImageFiles:
            return super().select(mask)
        subset = ImageFiles(list(compress(self.paths, mask)))
        subset.digests = self.digests[mask]
        return subset

    def read(self, image_format: ImageFormat) -> Iterator[Pixels]:
        """Stops yielding at the first unreadable file, to keep indices valid, and raises after trying the rest."""
        errors: list[str] = []

        def read_batch(start: int) -> list[Pixels]:
            images = []
            for path in self.paths[start : start + _FILES_PER_TASK]:
                try:
                    images.append(read_image(path, image_format))
                except FslError as error:
                    errors.append(str(error))
            return images

        thread_count = torch.get_num_threads()
        starts = range(0, len(self), _FILES_PER_TASK)
        with ThreadPoolExecutor(thread_count) as pool:
            for first in range(0, len(starts), 4 * thread_count):  # bounds the images in memory
                batches = list(pool.map(read_batch, starts[first : first + 4 * thread_count]))
                yield from () if errors else chain.from_iterable(batches)
        if errors:
            raise FslError(
                f"Cannot read {len(errors)} of the images. Replace or remove: {format_list(sorted(errors), 20)}"
            )


class ImageArray(Images):
    """uint8 or uint16 images, `[N, H, W]` or `[N, H, W, 3]`."""

    def __init__(self, pixels: NDArray[Any]) -> None:
        self.pixels = pixels

    def __len__(self) -> int:
        return len(self.pixels)

    def compute_digests(self) -> Digests:
        return compute_row_digests(self.pixels)

    def read(self, image_format: ImageFormat) -> Iterator[Pixels]:
        for row, image in enumerate(self.pixels):
            with guard_decoding(self.name(row)):
                if image_format.decoder_version == 1:
                    pixels = fit_image(Image.fromarray(image), image_format)
                else:
                    pixels = fit_array(image, image_format)
            yield pixels

    def measure_image_levels(self) -> WhiteLevels:
        if not (len(self) and is_uint16(self.pixels[0])):
            return super().measure_image_levels()
        return np.fromiter(map(measure_sample_level, self.pixels), np.int64)


class JoinedImages(Images):
    def __init__(self, *parts: Images) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def compute_digests(self) -> Digests:
        return np.concatenate([part.digests for part in self.parts])

    def read(self, image_format: ImageFormat) -> Iterator[Pixels]:
        return self.read_from(0, image_format)

    def read_from(self, start: int, image_format: ImageFormat) -> Iterator[Pixels]:
        for part in self.parts:
            yield from part.read_from(start, image_format) if start < len(part) else ()
            start = max(0, start - len(part))

    @property
    def reader(self) -> str:
        return " ".join(part.reader for part in self.parts)

    def measure_image_levels(self) -> WhiteLevels:
        return np.concatenate([part.measure_image_levels() for part in self.parts])


class Vectors:
    """Precomputed features `[N, D]`. A recipe on these has no backbone."""

    def __init__(self, features: NDArray[Any]) -> None:
        self.features = np.ascontiguousarray(features, dtype=np.float32)

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def digests(self) -> Digests:
        return compute_row_digests(self.features)

    def name(self, row: int) -> str:
        return f"row {row}"

    def select(self, mask: Mask) -> "Vectors":
        return Vectors(self.features[mask])
