"""The study directory: one run directory per training, the scores of each arm and seed, and the tables."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import attrs
import cattrs

from fslkit.base.digests import compute_digest
from fslkit.base.errors import FslError
from fslkit.recipe.migration import migrate_recipe
from fslkit.registry.lookup import Registry
from fslkit.runs.directory import find_released_runs, index_runs_by_key
from fslkit.storage.directories import VersionedDirectory
from fslkit.storage.ownership import check_output_file, write_output_text
from fslkit.studies import tables
from fslkit.studies.migration import adopt_released_outputs
from fslkit.studies.planning import Plan, Trial
from fslkit.studies.summary import Summary

_STUDY_FILE = "study.json"
_TABLE_RENDERERS = {
    "study.csv": tables.render_csv,
    "study.md": tables.render_markdown,
    "study.tex": tables.render_latex,
}


@attrs.frozen
class Study(VersionedDirectory):
    """A study directory. `Study(path)` opens one, and `print` shows its table."""

    FORMAT = 2

    @property
    def exists(self) -> bool:
        return (self.folder / _STUDY_FILE).is_file()

    @property
    def summary(self) -> Summary:
        if not self.exists:
            raise FslError(
                f"{self.folder} is not a study directory: it has no {_STUDY_FILE}. "
                "Pass the output directory of `fsl ablate`."
            )
        if "arms" not in (content := self.read_json(_STUDY_FILE)):
            raise FslError(f"The study in {self.folder} has not finished. Run its command again to resume it.")
        try:
            summary = cattrs.Converter().structure(content, Summary)
        except cattrs.BaseValidationError as error:
            raise FslError(f"{self.folder / _STUDY_FILE} is damaged. Delete it, and run the study again.") from error
        arms = [attrs.evolve(arm, recipe=migrate_recipe(arm.recipe, content["format"])) for arm in summary.arms]
        return attrs.evolve(summary, arms=arms)

    def has_released_runs(self) -> bool:
        """Return whether fslkit 0.2.0 or earlier created the study, which then keeps its `data_version`."""
        return bool(find_released_runs((self.folder / "runs").glob("*")))

    def __str__(self) -> str:
        return tables.render_terminal(self.summary)

    def get_scores_file(self, trial: Trial) -> Path:
        return self.folder / "scores" / f"{trial.key}.safetensors"

    def get_run_directories(self, plan: Plan, registry: Registry) -> dict[str, Path]:
        """Return the run directory of each `Trial.run_key`.

        A new directory is named after the first arm that needs it if the run's results are that arm's, and "shared"
        otherwise.
        """
        directories = index_runs_by_key((self.folder / "runs").glob("*"), registry)
        for arm, (trials, _) in plan.arms.items():
            for trial in trials:
                owner = arm if trial.recipe == trial.training_recipe else "shared"
                name = re.sub(r"[^\w.=]+", "-", owner, flags=re.ASCII).strip("-.")[:60] or "arm"
                key = compute_digest(trial.run_key, trial.training_recipe.collect_input_digests())
                new_directory = self.folder / "runs" / f"{name}-seed{trial.recipe.seed}-{key[:12]}"
                directories.setdefault(trial.run_key, new_directory)
        return directories

    def check_target(self, plan: Plan, registry: Registry) -> dict[str, Path]:
        """Return the run directories, or raise if the directory has foreign files or a study with no shared arm."""
        self._refuse_foreign_files()
        directories = self.get_run_directories(plan, registry)
        if self.exists and "arms" in self.read_json(_STUDY_FILE) and any(arm.results for arm in self.summary.arms):
            trials = (trial for arm in plan.arms.values() for trial in arm.trials)
            if not any(self.get_scores_file(trial).exists() or directories[trial.run_key].exists() for trial in trials):
                raise FslError(
                    f"{self.folder} contains a study that shares no arm with this one: its recipes, data or plugin "
                    "code differ. Set --out to another directory."
                )
        return directories

    def _refuse_foreign_files(self) -> None:
        if not self.exists and {path.name for path in self.list_entries()} - {"runs", "scores"}:
            raise FslError(
                f"{self.folder} already contains something other than a study. Set --out to a new or empty directory."
            )

    @contextmanager
    def claim(self, plan: Plan, registry: Registry) -> Iterator[dict[str, Path]]:
        """Validate and lock the directory for the duration of the context. Yield the run directories."""
        self._refuse_foreign_files()  # before the lock file is created in it
        with self.locked():
            directories = self.check_target(plan, registry)
            if not self.exists:
                self.write_json(_STUDY_FILE, {})
            self.adopt_released_outputs()
            for name in (*_TABLE_RENDERERS, "report.html", *["best.toml"] * plan.ranks_arms):
                check_output_file(self.folder / name, "--out")
            (self.folder / "scores").mkdir(exist_ok=True)
            yield directories

    def write(self, summary: Summary) -> None:
        self.write_json(_STUDY_FILE, attrs.asdict(summary))
        for name, render in _TABLE_RENDERERS.items():
            write_output_text(self.folder / name, render(summary), "--out")

    def adopt_released_outputs(self) -> None:
        """Record ownership of a format 1 study's unmodified tables and report, so that they can be replaced."""
        if (content := self.read_json(_STUDY_FILE))["format"] == 1 and "arms" in content:
            adopt_released_outputs(self.folder, self.summary)
