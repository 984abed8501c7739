"""Records ownership of the output files of a format 1 study, by comparing them with its `study.json`."""

import csv
import io
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import tomli_w

from fslkit.recipe.tables import flatten_table
from fslkit.storage.ownership import is_owned, write_output_text
from fslkit.studies import tables
from fslkit.studies.summary import Summary

_REPORT_START, _REPORT_END = "<!doctype html>\n<!-- fslkit report -->", "</html>"
_KEYS_RESET_FOR_TESTING = ("evaluate.split", "dataset.train_on_validation", "train.refit", "data_version")


def adopt_released_outputs(directory: Path, summary: Summary) -> None:
    """Record ownership of each output file in `directory` that equals the rendering of `summary`.

    Rendering the report needs the data set, so report.html is recognised by its first and last lines.
    """
    checks: dict[str, Callable[[str], bool]] = {
        "study.csv": lambda text: _has_same_cells(text, tables.render_csv(summary)),
        "study.md": lambda text: text == tables.render_markdown(summary),
        "study.tex": lambda text: text == tables.render_latex(summary),
        "best.toml": lambda text: _is_best_recipe(text, summary),
        "report.html": lambda text: text.startswith(_REPORT_START) and text.endswith(_REPORT_END),
    }
    for name, is_unchanged in checks.items():
        with suppress(FileNotFoundError, ValueError, csv.Error):
            if not is_owned(path := directory / name) and is_unchanged(text := path.read_bytes().decode()):
                write_output_text(path, text, "--out")


def _has_same_cells(text: str, expected_text: str) -> bool:
    """Compare two CSV texts on the columns of `text`, since format 1 had fewer columns."""
    rows, expected_rows = (list(csv.DictReader(io.StringIO(content))) for content in (text, expected_text))
    return len(rows) == len(expected_rows) and all(
        row.items() <= expected.items() for row, expected in zip(rows, expected_rows, strict=True)
    )


def _is_best_recipe(text: str, summary: Summary) -> bool:
    if summary.best is None or text != tomli_w.dumps(table := tomllib.loads(text)):
        return False
    ignored = dict.fromkeys(_KEYS_RESET_FOR_TESTING)
    return flatten_table(table) | ignored == flatten_table(summary.get_arm(summary.best).recipe) | ignored
