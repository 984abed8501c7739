"""Checks of data sets, samplers, augmentations and metrics."""

from itertools import islice

import torch

from fslkit.base.seeding import use_seed
from fslkit.contracts.augmentation import Augmentation
from fslkit.data.images.format import ImageFormat
from fslkit.data.items import Images
from fslkit.testing.checks.comparison import is_close
from fslkit.testing.subjects import AugmentationSubject, DatasetSubject, MetricSubject, SamplerSubject


def check_splits(subject: DatasetSubject) -> None:
    for name, split in subject.load_splits().loaded.items():
        assert len(split.items.digests) == len(split), f"The {name} split needs one digest for each item."
        if not isinstance(split.items, Images):
            continue
        for channels in (1, 3):
            for image in islice(split.items.read(ImageFormat(height=12, width=10, channels=channels)), 8):
                assert (image.dtype.name, image.shape) == ("uint8", (12, 10, channels)), (
                    f"read must yield uint8 {(12, 10, channels)} for that format, not {image.dtype} {image.shape}."
                )


def check_episodes(subject: SamplerSubject) -> None:
    classes, episodes = subject.sample_episodes(sampler := subject.create_component())
    count = subject.episode_count
    assert 1 <= len(episodes) <= count, f"sample returned {len(episodes)} episodes for count={count}."
    if sampler.episodic:
        assert episodes.ways == sampler.ways, f"sample returned {episodes.ways} classes for ways={sampler.ways}."
    else:
        assert not episodes.support.numel(), "With episodic = False, all rows must be queries."
    assert (episodes.classes.sort().values.diff() > 0).all(), "An episode contains a class twice."
    assert (episodes.rows.sort().values.diff() > 0).all(), "An episode contains a row twice, though there were enough."
    true_classes = torch.from_numpy(classes.labels)
    for rows, labels in ((episodes.support, episodes.support_labels), (episodes.queries, episodes.query_labels)):
        assert labels.lt(episodes.ways).all(), "A label must be an index into the episode's classes, from 0 to W - 1."
        assert true_classes[rows].equal(episodes.classes.gather(1, labels)), "A row's label is not that of its class."


def check_pixels(subject: AugmentationSubject) -> None:
    component, inputs = subject.create_component(), subject.create_inputs()
    # The default resizes and calls forward, which may need larger images.
    size = (16, 16) if type(component).forward_at_size is Augmentation.forward_at_size else (12, 12)
    for images in (inputs["images"], inputs["images"][:, :1]):
        resized = component.forward_at_size(images, subject.create_draw(inputs), size)
        for method, output, expected_shape in (
            ("forward", subject.compute_output(component, inputs | {"images": images}), images.shape),
            ("expected", component.expected(images), images.shape),
            ("forward_at_size", resized, (*images.shape[:2], *size)),
        ):
            assert output.shape == expected_shape, (
                f"{method} must return {list(expected_shape)}, not {list(output.shape)}."
            )
            assert (output - 0.5).abs().max() <= 0.5001, f"{method} must return values from 0 to 1. Clamp them."
    assert component.expected(images).equal(component.expected(images)), "expected must draw no random numbers."


def check_metric_values(subject: MetricSubject) -> None:
    metric, inputs = subject.create_component(), subject.create_inputs()
    values = subject.compute_output(metric, inputs)
    assert values.ndim == 1 < len(values), (
        f"measure must return a vector of two or more values, not {list(values.shape)}."
    )
    assert ((values >= 0) & (values <= 1)).all(), (
        f"Its values must be from 0 to 1, not {values.min()} to {values.max()}."
    )
    embeddings = torch.where(inputs["labels"][:, None] < 0, inputs["embeddings"].roll(1, 0), inputs["embeddings"])
    assert is_close(values, subject.compute_output(metric, inputs | {"embeddings": embeddings})), (
        "Its result depends on images whose label is -1. Select the rows with task.labels >= 0."
    )
    with use_seed(0):
        batched_values = subject.call_component(metric, inputs, batch_size=7)
    assert is_close(values, batched_values), (
        "score_queries depends on the other queries in its batch. Score each query alone, or override measure."
    )
