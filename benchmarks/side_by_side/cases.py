"""The benchmark cases, and the preparation of their input files."""

import json
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

import fslkit
from fslkit_plugins.datasets import cub
from side_by_side import ours, work
from side_by_side.work import ImageDataset, Timing

L2_NORMALISED = {"feature_normalization": 2}
CLASSIFIERS = {
    "prototype": ("PrototypicalNetworks", {}, 1000),
    "bd_cspn": ("BDCSPN", L2_NORMALISED, 1000),
    "laplacian_shot": ("LaplacianShot", L2_NORMALISED, 500),
    "pt_map": ("PTMAP", {}, 200),
    "tim": ("TIM", L2_NORMALISED, 50),
    "finetune": ("Finetune", {**L2_NORMALISED, "temperature": 10.0}, 40),
}
"""For each classifier, easyfsl's class name, its options, and the number of episodes that are timed."""
TUNINGS = {"none": "easyfsl", "allocator": "with our allocator setting", "all": "tuned by hand"}


class Implementation(NamedTuple):
    label: str
    function: str
    """A `module:function` name, so that each process imports only one library."""
    arguments: tuple[object, ...]


class Case(NamedTuple):
    name: str
    ours: Implementation
    others: list[Implementation]
    tolerance: float = 0.03
    """The relative tolerance between results. Each implementation samples its own episodes."""


def run_timm_loop(tuning: str, *arguments: object) -> Timing:
    if tuning == "allocator":
        os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**31 - 1))
    seconds, output = ours.time_command(Path(__file__).with_name("timm_loop.py"), *map(str, arguments))
    return Timing(seconds, float(output))


class Cases:
    """Each public method yields a group of cases."""

    GROUPS = ("train", "train_84", "evaluate", "classifiers", "cdfs", "predict", "start_up")

    def __init__(self, directory: Path, roots: dict[str, Path | None], device: str, workers: int) -> None:
        self.directory, self.roots, self.device, self.workers = directory, roots, device, workers

    def _create_run(self, name: str, overrides: dict[str, object]) -> Path:
        return fslkit.run("protonet_omniglot", overrides, out=self.directory / name, progress=False).folder

    def _prepare_dataset(self, name: str, options: dict[str, object], *shape: int) -> ImageDataset:
        table = {"name": name, "root": self.roots[name], **options, "train_on_validation": False}
        splits = fslkit.check("quickstart", {"dataset": table}, progress=False).dataset.create().load()
        listing = {name: [list(map(str, split.items.paths)), split.labels.tolist()] for name, split in splits.items()}
        (path := self.directory / f"{name}.json").write_text(json.dumps(listing))
        return ImageDataset(table, *shape, path)

    @cached_property
    def _omniglot(self) -> ImageDataset:
        return self._prepare_dataset("omniglot", {"rotations": "none"}, 28, 1, 16)

    def _create_training_case(self, name: str, images: ImageDataset) -> Case:
        short_evaluation = {"evaluate": {"ways": 5, "shots": 1, "episodes": 2, "split": "validation"}}
        start = self._create_run(f"start{images.size}", ours.build_overrides(images, 0) | short_evaluation)
        others = [
            Implementation(label, "peer:train", (images, start, self.device, tuning, self.workers))
            for tuning, label in TUNINGS.items()
        ]
        own_implementation = Implementation("in float32, ours", "ours:train", (images, self.device, "float32"))
        return Case(
            name, Implementation("", "ours:train", (images, self.device)), [*others, own_implementation], tolerance=0.25
        )

    def train(self) -> Iterator[Case]:
        yield self._create_training_case("A training step, Omniglot", self._omniglot)

    def train_84(self) -> Iterator[Case]:
        if self.roots["miniimagenet"]:
            yield self._create_training_case(
                "A training step, miniImageNet", self._prepare_dataset("miniimagenet", {}, 84, 3, 3)
            )

    def evaluate(self) -> Iterator[Case]:
        task = {"evaluate": {"ways": 20, "shots": 5, "queries": 5, "episodes": work.EPISODES}}
        arguments = (
            self._omniglot,
            run := self._create_run("trained", ours.build_overrides(self._omniglot, 40) | task),
            self.device,
        )
        others = [
            Implementation(TUNINGS[tuning], "peer:evaluate", (*arguments, tuning, self.workers, 30))
            for tuning in list(TUNINGS)[:2]
        ]
        others.append(
            Implementation(
                "embedding first, tuned by hand", "peer:embed_then_evaluate", (*arguments, "all", self.workers)
            )
        )
        yield Case("20-way 5-shot from images", Implementation("", "ours:evaluate", (run, {}, self.device)), others)

    def classifiers(self) -> Iterator[Case]:
        """Uses synthetic non-negative features, like a ReLU's, with the sizes of miniImageNet's test split."""
        rng, labels = np.random.default_rng(0), np.arange(20).repeat(600)
        features = (0.2 * rng.normal(size=(20, 640))[labels] + rng.normal(size=(len(labels), 640))).clip(0)
        np.savez(file := self.directory / "features.npz", features=features.astype(np.float32), labels=labels)
        table = {"dataset": {"name": "features", "root": file, "test": 1.0}, "train.episodes": 0}
        table |= dict.fromkeys(("backbone", "augmentation", "classifier.length"))
        run = self._create_run("features", table | {"evaluate": {"ways": 5, "shots": 5, "episodes": work.EPISODES}})
        for name, (class_name, options, episodes) in CLASSIFIERS.items():
            arguments = (run, {"classifier": name}, self.device)
            others = [
                Implementation(
                    TUNINGS[tuning], "peer:score", (file, class_name, options, self.device, tuning, episodes)
                )
                for tuning in list(TUNINGS)[: 2 if name == "prototype" else 1]
            ]
            others += [Implementation("with opening the run, ours", "ours:evaluate", arguments)] * (name == "prototype")
            yield Case(f"5-way 5-shot from features, {name}", Implementation("", "ours:score", arguments), others)

    def cdfs(self) -> Iterator[Case]:
        protonet, cdfs = (
            Implementation("our CDFS step", "ours:time_shipped_step", (name, self._omniglot, self.device))
            for name in ("protonet_omniglot", "cdfs_omniglot")
        )
        yield Case("A ProtoNet step", protonet, [cdfs])

    def predict(self) -> Iterator[Case]:
        """Uses CUB images enlarged to 12 megapixels, with added noise, so that file sizes match a phone camera's."""
        classes = list(
            fslkit.read_classes(fslkit.find_dataset_path(self.roots["cub"] or cub.DOWNLOAD.fetch(), "images")).items()
        )[::20]
        noise = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)
        for name, paths in classes:
            (class_directory := self.directory / "photos" / name).mkdir(parents=True, exist_ok=True)
            for path in paths[5:20]:
                if not (class_directory / path.name).exists():
                    large = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR))
                    Image.fromarray((large + noise).clip(0, 255).astype(np.uint8)).save(
                        class_directory / path.name, quality=90
                    )
        examples = {name: [Image.open(path).resize((400, 300)) for path in paths[:5]] for name, paths in classes}
        model = fslkit.fit(examples, out=self.directory / "model", progress=False)
        means = torch.from_numpy(model.features(examples.values())).view(len(classes), 5, -1).mean(dim=1)
        save_file({"means": torch.nn.functional.normalize(means)}, file := self.directory / "means.safetensors")
        arguments = (work.PHOTO_MODEL, work.PHOTO_SIZE, file, self.directory / "photos", self.device, self.workers)
        own_implementation = Implementation(
            "", "ours:predict", (self.directory / "model", self.directory / "photos", self.device)
        )
        labels = {"none": "a timm loop", "allocator": TUNINGS["allocator"]}
        yield Case(
            "Predicting 150 photos",
            own_implementation,
            [Implementation(labels[tuning], "cases:run_timm_loop", (tuning, *arguments)) for tuning in labels],
        )

    def start_up(self) -> Iterator[Case]:
        lower_bound = Implementation("importing click and pluggy", "ours:time_start_up", ("-c", "import click, pluggy"))
        for argument in ("--help", "plugins"):
            yield Case(
                f"fsl {argument}", Implementation("", "ours:time_start_up", ("-m", "fslkit", argument)), [lower_bound]
            )
