"""Pages of thumbnails: predictions with the least certain first, and clusters."""

import heapq
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import attrs
import torch

from fslkit.base.errors import FslError
from fslkit.data.image_inputs import ImageInput, read_image_input
from fslkit.data.images.files import find_page
from fslkit.data.images.format import ImageFormat
from fslkit.data.labels import REJECTED_LABEL
from fslkit.inference.clustering import ClusterAssignment
from fslkit.inference.model import PhotoModel, Prediction
from fslkit.reports.templates import write_html
from fslkit.reports.thumbnails import THUMBNAIL_SIZE, encode_thumbnail

MAX_GALLERY_SIZE = 500
_THUMBNAILS_PER_CLUSTER, _MAX_CLUSTERS = 12, 300
_WHOLE_FRAME = ImageFormat(height=THUMBNAIL_SIZE, width=THUMBNAIL_SIZE, fit="pad")


def _render_thumbnail(image: ImageInput, image_format: ImageFormat) -> str | None:
    """The frame that a network with `image_format` sees, in colour and at thumbnail size. None if unreadable."""
    scale = THUMBNAIL_SIZE / max(image_format.height, image_format.width)
    height, width = (max(1, round(scale * side)) for side in (image_format.height, image_format.width))
    scaled_format = attrs.evolve(image_format, height=height, width=width, channels=3)
    try:
        pixels = torch.tensor(read_image_input(image, scaled_format))
    except FslError:
        return None
    return encode_thumbnail(scaled_format.view(pixels.permute(2, 0, 1)[None])[0].permute(1, 2, 0).numpy())


class LowConfidenceBuffer:
    """Keeps `MAX_GALLERY_SIZE` predictions: unreadable images first, then rejected ones, then the least confident."""

    def __init__(self) -> None:
        self.heap: list[tuple[tuple[int, float, int], Prediction, ImageInput]] = []
        self.count = 0

    def add(self, prediction: Prediction, image: ImageInput) -> None:
        self.count += 1
        priority = 2 if prediction.error else int(prediction.label == REJECTED_LABEL != prediction.top[0][0])
        push = heapq.heappush if len(self.heap) < MAX_GALLERY_SIZE else heapq.heappushpop
        push(self.heap, ((priority, -(prediction.probability or 0), -self.count), prediction, image))

    def write(self, path: Path, model: PhotoModel) -> None:
        image_format = model.embedder.image

        @cache
        def render_example(name: str) -> str | None:
            source = Path(model.description.working_folder, name)
            return _render_thumbnail(find_page(source) or source, image_format)

        ranked = sorted(self.heap, reverse=True)
        cards = [(each, _render_thumbnail(image, image_format)) for _, each, image in ranked]
        write_html(path, "predictions.html", cards=cards, count=self.count, example=render_example)


def write_clusters(
    path: Path,
    assignments: Sequence[ClusterAssignment],
    images: Sequence[ImageInput],
    image_format: ImageFormat | None = None,
) -> None:
    """`image_format` is that of the network that embedded `images`."""
    groups: dict[int | None, list[tuple[str, ImageInput]]] = {}
    for each, image in sorted(zip(assignments, images, strict=True), key=lambda pair: -(pair[0].typicality or 0)):
        if each.error is None:
            groups.setdefault(each.cluster, []).append((each.path, image))
    clusters = sorted(filter(None, groups))
    shown = [*clusters[:_MAX_CLUSTERS], *([None] if None in groups else [])]
    write_html(
        path,
        "clusters.html",
        groups=[
            (
                each,
                len(groups[each]),
                _sample_evenly(groups[each], _THUMBNAILS_PER_CLUSTER * (5 if each is None else 1)),
            )
            for each in shown
        ],
        clusters=len(clusters),
        hidden=max(0, len(clusters) - _MAX_CLUSTERS),
        unreadable=[each for each in assignments if each.error is not None][:MAX_GALLERY_SIZE],
        thumbnail=partial(_render_thumbnail, image_format=image_format or _WHOLE_FRAME),
    )


def _sample_evenly(members: Sequence[tuple[str, ImageInput]], count: int) -> list[tuple[str, ImageInput]]:
    """Up to `count` evenly spaced members, including the first and the last."""
    return [members[each] for each in sorted({index * (len(members) - 1) // (count - 1) for index in range(count)})]
