"""A run's directory: its files, and the lock and checks that guard writes to it."""

import difflib
import json
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import attrs
import torch

from fslkit.base.devices import choose_device
from fslkit.base.digests import compute_digest
from fslkit.base.errors import CorruptFileError, FslError, format_list
from fslkit.base.options import RunReference
from fslkit.base.results import Result
from fslkit.recipe.migration import migrate_recipe
from fslkit.recipe.resolver import deserialise_recipe
from fslkit.recipe.schema import Recipe
from fslkit.recipe.tables import flatten_table
from fslkit.registry.lookup import Registry
from fslkit.storage.content_digests import compute_file_digests
from fslkit.storage.directories import VersionedDirectory
from fslkit.storage.files import write_text

if TYPE_CHECKING:
    from fslkit.model.network import Model

_CHECKPOINT_NAMES = ("metrics.checkpoint", "refit.checkpoint")


@attrs.frozen
class Run(VersionedDirectory, RunReference):
    """A run's directory. `Run(path)` opens one, and reads each file on access."""

    FORMAT = 2

    _registry: Registry | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    """The registry, with any script components, of the command that returned this run or whose recipe names it."""

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        """A pickle omits the registry, which refers to modules."""
        return type(self), (self.folder,)

    def load_model(self, device: str | torch.device = "cpu") -> "Model":
        """The trained model in evaluation mode, with the heads that the run is scored with. Each call loads a new one.

        The run's data is read only if `evaluate.classifier` needs a closed-form fit that the run did not store.
        """
        from fslkit.runs.stored import StoredModel

        stored = StoredModel.read(self, self._registry or Registry.discover())
        return stored.build_scoring_model(choose_device(device) if isinstance(device, str) else device).eval()

    def compute_weights_digest(self) -> str | None:
        return compute_digest(compute_file_digests([self.weights_file])) if self.weights_file.is_file() else None

    def with_registry(self, registry: Registry) -> Self:
        return attrs.evolve(self, registry=registry)

    def check_finished(self) -> None:
        if self.metadata and not self.finished:
            raise FslError(f"The run in {self.folder} has not finished. Run its command again to resume it.")

    @property
    def results(self) -> list[Result]:
        return self._read_results("results")

    @property
    def before(self) -> list[Result]:
        """The results before training, if the recipe asked for them."""
        return self._read_results("before")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The records of training, in order. A truncated last line is omitted."""
        path = self.folder / "metrics.jsonl"
        return list(map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])) if path.exists() else []

    @property
    def metadata(self) -> dict[str, Any]:
        """Package versions, the device, and the data's fingerprint and sizes."""
        if not (self.folder / "run.json").is_file():
            raise FslError(
                f"{self.folder} is not a run folder: it has no run.json. Pass a directory that fsl run wrote."
            )
        if missing := {"data", "splits", "sizes", "versions"} - (metadata := self.read_json("run.json")).keys():
            raise CorruptFileError(
                f"{self.folder / 'run.json'} lacks {format_list(sorted(missing))}. Restore it, or set another --out."
            )
        return metadata

    @property
    def recipe(self) -> dict[str, Any]:
        """The resolved recipe, as a table."""
        try:
            return tomllib.loads(self.recipe_file.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise CorruptFileError(
                f"{self.recipe_file} is damaged ({error}). Restore it, or set another --out."
            ) from error

    def migrate_recipe(self, table: dict[str, Any]) -> dict[str, Any]:
        """Add to a table read from `recipe.toml` the keys that the run's format left implicit."""
        return migrate_recipe(table, self.metadata["format"])

    def read_current_recipe(self, registry: Registry) -> dict[str, Any]:
        """The migrated recipe, with the defaults of any options that its components have gained since."""
        table = self.migrate_recipe(self.recipe)
        with suppress(FslError):
            return deserialise_recipe(table, registry.with_recorded_versions(self.metadata["versions"])).to_table()
        return table

    def find_changed_inputs(self, recipe: Recipe) -> list[str]:
        """The plugin code and option files of `recipe` that differ from those that the run recorded."""
        metadata, digests = self.metadata, recipe.collect_input_digests()
        if "inputs" in metadata:  # a path that did not exist when the run began is an output of its component
            return [name for name, value in digests.items() if metadata["inputs"].get(name, value) != value]
        return [  # format 1 recorded only versions
            f"the version of {name}"
            for name, version in recipe.get_plugin_versions().items()
            if name != "fslkit" and metadata["versions"].get(name, version) != version
        ]

    @property
    def scores_file(self) -> Path:
        return self.folder / "scores.safetensors"

    @property
    def recipe_file(self) -> Path:
        return self.folder / "recipe.toml"

    @property
    def weights_file(self) -> Path:
        return self.folder / "weights.safetensors"

    @property
    def finished(self) -> bool:
        return (self.folder / "results.json").exists()

    def _read_results(self, key: str) -> list[Result]:
        self.check_finished()
        return [Result(**each) for each in self.read_json("results.json")[key]]

    @contextmanager
    def claim(
        self, recipe: Recipe, metadata: Mapping[str, object], registry: Registry, wait: bool = False
    ) -> Iterator[None]:
        """Lock the directory for `recipe` and its data. Raises `FslError` if it holds anything else."""
        self._refuse_other_files(recipe.to_toml())
        with self.locked(wait):
            if (self.folder / "run.json").exists():
                self._refuse_other_run(recipe, metadata, registry)
            if not self.has_progress():
                if not self.recipe_file.exists() or self.recipe != recipe.to_table():  # keeps a user's comments
                    write_text(self.recipe_file, recipe.to_toml())
                self.write_json("run.json", metadata)
            yield

    def remove_checkpoints(self) -> None:
        for name in _CHECKPOINT_NAMES:
            (self.folder / name).unlink(missing_ok=True)

    def has_progress(self) -> bool:
        """Whether any weights are stored. Until then the data may change, so that a corrupt image can be removed."""
        return (
            self.finished
            or self.weights_file.exists()
            or any((self.folder / name).exists() for name in _CHECKPOINT_NAMES)
        )

    def _refuse_other_files(self, recipe_text: str) -> None:
        if (self.folder / "run.json").exists() or not (entries := self.list_entries()):
            return
        if entries != [self.recipe_file] or self.recipe_file.read_text("utf-8") != recipe_text:
            raise FslError(
                f"{self.folder} already holds something other than a run. Set --out to a new or empty directory."
            )

    def _refuse_other_run(self, recipe: Recipe, metadata: Mapping[str, object], registry: Registry) -> None:
        stored_data = self.metadata["data"]
        lines = difflib.ndiff(_format_settings(self.read_current_recipe(registry)), _format_settings(recipe.to_table()))
        if changes := [line for line in lines if line[0] in "+-"]:
            heading = f"{self.folder} holds a run of another recipe. Set another --out. The difference:"
            raise FslError("\n  ".join([heading, *changes]))
        if stored_data != metadata["data"] and self.has_progress():
            raise FslError(f"{self.folder} holds a run on other data, starting weights or code. Set another --out.")
        if self.has_progress() and (changed := self.find_changed_inputs(recipe)):
            raise FslError(
                f"Changed since the run in {self.folder}: {format_list(changed)}. Restore it, or set another --out."
            )


def find_released_runs(directories: Iterable[Path]) -> list[Path]:
    """The runs of format 1 among `directories`."""
    found = []
    for run in map(Run, directories):
        with suppress(FslError, OSError):
            found += [run.folder] * (run.metadata["format"] == 1)
    return found


def index_runs_by_key(directories: Iterable[Path], registry: Registry) -> dict[str, Path]:
    """The runs among `directories`, by `Experiment.key`, which may differ from the digest in a directory's name.

    Runs whose plugin code or option files have changed since are left out.
    """
    found: dict[str, Path] = {}
    for run in map(Run, sorted(directories)):
        with suppress(FslError, OSError):
            recipe = deserialise_recipe(
                run.migrate_recipe(run.recipe), registry.with_recorded_versions(run.metadata["versions"])
            )
            if not run.find_changed_inputs(recipe):
                found.setdefault(compute_digest(recipe.to_toml(), run.metadata["data"]), run.folder)
    return found


def _format_settings(table: Mapping[str, Any]) -> list[str]:
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in flatten_table(table).items()]
