"""The evaluation protocol: which images of a split are scored, and in which episodes."""

from collections.abc import Iterator
from functools import partial

import attrs
import numpy as np

from fslkit.base.digests import compute_digest
from fslkit.base.errors import FslError, format_list
from fslkit.base.events import emit_notice
from fslkit.contracts.episodes import Classes, Episodes
from fslkit.contracts.sampler import Sampler
from fslkit.data.names import normalise_name
from fslkit.data.split import Split
from fslkit.evaluation.leaks import Copies, find_copies
from fslkit.evaluation.seen_images import SeenImages
from fslkit.evaluation.splits import SEEN_SPLIT, Splits
from fslkit.recipe.schema import Evaluate

_MAX_CHUNK_SIZE = 1000
_MAX_ROWS_PER_CHUNK = 1 << 23


@attrs.frozen(eq=False)
class EvaluationProtocol:
    """A split without leaked or duplicate images, and one sampler per task. Independent of the run's seed."""

    config: Evaluate
    split: Split
    classes: Classes
    samplers: list[Sampler]
    seen_class_count: int = 0
    """In generalised zero-shot evaluation, the number of seen classes, which come first in `split`."""
    random_classes: bool = False
    """Whether fslkit chose the split's classes at random, so that an interval must cover that choice."""
    seen_classes: bool = False
    """Whether the model was trained on classes of the split, outside generalised zero-shot."""
    data_version: int = 2
    """Version 1 samples chunks of `_MAX_CHUNK_SIZE` episodes, whatever their size."""
    _episode_cache: dict[Sampler, list[Episodes]] = attrs.field(factory=dict, init=False)

    @classmethod
    def prepare(
        cls, config: Evaluate, splits: Splits, seen_images: SeenImages, *, cap_ways: bool = False
    ) -> "EvaluationProtocol":
        """Build the protocol for `config`, excluding `seen_images`.

        With `cap_ways`, `config.ways` is limited to the number of available classes instead of raising an error.
        """
        split, seen_class_count = splits.get_split(config.split), 0
        if split.labels is None:
            raise FslError(f"the {config.split} split has no labels, so it cannot be scored. Change evaluate.split.")
        seen_classes = _has_seen_classes(split, splits, seen_images)
        if config.generalised:
            seen_split = _select_seen_split(splits, seen_images)
            split, seen_class_count = seen_split.join(split), len(seen_split.class_names)
        excluded = seen_images + splits.describe_earlier_splits(config.split)
        copies = find_copies(splits.get_seen_images(split), excluded, excluded.get_excluded_digests(config.split))
        classes = _exclude_copies(config.split, split, copies)
        create_sampler = partial(config.sampler.create, queries=config.queries)
        max_ways = max(2, create_sampler(shots=max(config.shots)).most_ways(classes))
        way_counts = [max_ways if ways == "all" else min(ways, max_ways) if cap_ways else ways for ways in config.ways]
        samplers = [
            create_sampler(ways=ways, shots=shots)
            for ways in dict.fromkeys(way_counts)
            for shots in dict.fromkeys(config.shots)
        ]
        try:
            for sampler in reversed(samplers):
                sampler.check(classes)
        except FslError as error:
            raise FslError(f"in the {config.split} split, {error}") from error
        random_classes = splits.has_random_classes(config.split)
        protocol = cls(
            config, split, classes, samplers, seen_class_count, random_classes, seen_classes, splits.data_version
        )
        if seen_class_count and len(next(protocol.iterate_episodes(samplers[0]))) > 1:
            raise FslError(
                "generalised zero-shot scores every image once. Set evaluate.sampler to a whole-split sampler."
            )
        return protocol

    def compute_key(self) -> str:
        """Return a digest of everything that determines the episodes and the list of results."""
        config, shapes = self.config, [(sampler.ways, sampler.shots, sampler.queries) for sampler in self.samplers]
        sampling = (config.sampler.to_named_table(), config.seed, config.episodes, shapes)
        clustered = ["clustered"] if config.pseudo_labeller else []
        chunk_sizes = [size for size in map(self._get_chunk_size, self.samplers) if size != _MAX_CHUNK_SIZE]
        metrics = (choice.to_named_table() for choice in config.metric)
        return compute_digest(
            sampling, self.split.items.digests, self.classes.labels, *clustered, *metrics, *chunk_sizes
        )

    def iterate_episodes(self, sampler: Sampler) -> Iterator[Episodes]:
        """Yield the episodes of `sampler` in chunks.

        A single chunk is cached, since validation and each arm of a study request it again.
        """
        if self.config.episodes > self._get_chunk_size(sampler):
            return self._sample_episodes(sampler)
        if sampler not in self._episode_cache:
            self._episode_cache[sampler] = list(self._sample_episodes(sampler))
        return iter(self._episode_cache[sampler])

    def _get_chunk_size(self, sampler: Sampler) -> int:
        """Return the number of episodes per call of `sampler.sample`. An episode of all classes may have every row."""
        if self.data_version == 1:
            return _MAX_CHUNK_SIZE
        row_count = len(self.split) if sampler.ways == len(self.classes) else sampler.ways * sampler.images_a_class
        return min(_MAX_CHUNK_SIZE, max(2, _MAX_ROWS_PER_CHUNK // row_count))

    def _sample_episodes(self, sampler: Sampler) -> Iterator[Episodes]:
        rng = np.random.default_rng([self.config.seed, sampler.ways, sampler.shots])
        chunk_size = self._get_chunk_size(sampler)
        for start in range(0, self.config.episodes, chunk_size):
            episode_count = min(chunk_size, self.config.episodes - start)
            episodes = sampler.sample(self.classes, episode_count, rng)
            rows = np.sort(episodes.rows.numpy(), axis=1)
            if (rows[:, 1:] == rows[:, :-1]).any():
                raise FslError(
                    f"The sampler '{self.config.sampler.name}' put an image in an episode twice, which would inflate "
                    "the score. Choose another evaluate.sampler, or lower evaluate.shots or evaluate.queries."
                )
            yield episodes
            if len(episodes) < episode_count:
                return


def _select_seen_split(splits: Splits, seen_images: SeenImages) -> Split:
    """Return the held-out images of the classes that the model was trained on."""
    if SEEN_SPLIT not in splits.loaded:
        raise FslError("generalised zero-shot needs held-out images of the seen classes. Set dataset.test_seen=0.2.")
    trained_class_names = [
        name
        for split in (splits.get_split("train"), splits.get_split("validation"))
        if np.isin(split.items.digests, seen_images.trained).mean() > 0.5
        for name in split.class_names
    ]
    seen_split = splits.get_split(SEEN_SPLIT)
    if (
        seen_split.labels is None
        or not (mask := np.isin(seen_split.class_names, trained_class_names)[seen_split.labels]).any()
    ):
        raise FslError(
            f"the model was trained on no class of the {SEEN_SPLIT} split. Use the data that it was trained on."
        )
    return seen_split.select(mask)


def _has_seen_classes(split: Split, splits: Splits, seen_images: SeenImages) -> bool:
    """Names may differ in case or spacing, unless the data set has both spellings, as it may have `a` and `A`."""
    own_names = {name for each in splits.loaded.values() for name in each.class_names}
    trained_names = set(seen_images.class_names)
    other_spellings = set(map(normalise_name, trained_names - own_names))
    return any(name in trained_names or normalise_name(name) in other_spellings for name in split.class_names)


def _exclude_copies(split_name: str, split: Split, copies: Copies) -> Classes:
    """Return the split's classes without duplicate and leaked images, which get the label -1."""
    assert split.labels is not None
    leaked = copies.leaked
    class_sizes = np.bincount(split.labels, minlength=len(split.class_names))
    leaked_classes = np.flatnonzero(2 * np.bincount(split.labels, leaked, len(class_sizes)) > class_sizes).tolist()
    if len(leaked_classes):
        raise FslError(
            f"these classes of the {split_name} split are made of images from training or validation, so their "
            f"score would be inflated: {format_list(split.class_names[label] for label in leaked_classes)}. "
            "Evaluate on other classes."
        )
    is_first_copy = copies.groups == np.arange(len(split))
    for mask, reason in ((leaked, "are in another split too"), (~is_first_copy & ~leaked, "are copies of others")):
        if mask.any():
            class_names = format_list(split.class_names[label] for label in np.unique(split.labels[mask]))
            emit_notice(f"Not scoring {mask.sum()} {split_name} images that {reason}. Their classes: {class_names}.")
    return Classes(np.where(is_first_copy & ~leaked, split.labels, -1), split.class_names)
