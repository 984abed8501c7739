"""Writes docs/results.md from benchmarks/results: its template, its rows, and a record for each measured row.

python benchmarks/results_page.py
"""

import csv
import json
import re
import shlex
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
import cattrs
import jinja2

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
UNMEASURED = "not measured"


@attrs.frozen(kw_only=True)
class Row:
    name: str
    label: str = ""
    run: str = ""
    study: str = ""
    set: tuple[str, ...] = ()
    evaluate: tuple[str, ...] = ()
    """Overrides of an `fsl evaluate` that follows the run."""
    published: str | dict[str, str] = "none"
    """The published accuracy. For a study, by arm name."""
    pretrained: str = ""
    """The footnote marker for the backbone's pretraining data."""

    @property
    def command(self) -> str:
        first = _format_command(f"fsl ablate {self.study}" if self.study else f"fsl run {self.run}", self.set)
        return f"{first}`, then `{_format_command('fsl evaluate RUN', self.evaluate)}" if self.evaluate else first

    def read_record(self) -> dict[str, Any] | None:
        if not (path := RESULTS / f"{self.name}.json").exists():
            return None
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        if record["command"] != self.command:
            raise SystemExit(
                f"{path} was recorded for a different command than its row's. Measure it again, or delete it."
            )
        return record


@attrs.frozen
class Table:
    tasks: tuple[str, ...]
    rows: tuple[Row, ...]


def read_tables() -> dict[str, Table]:
    converter = cattrs.Converter(forbid_extra_keys=True)
    converter.register_structure_hook(str | dict[str, str], lambda value, _: value)
    return converter.structure(tomllib.loads((RESULTS / "rows.toml").read_text(encoding="utf-8")), dict[str, Table])


def _format_command(command: str, overrides: Iterable[str]) -> str:
    return " --set ".join([command, *map(shlex.quote, overrides)])


def _format_markdown_table(header: list[str], *rows: list[str]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))


def _format_accuracy(result: dict[str, Any]) -> str:
    return f"{100 * result['accuracy']:.2f} ± {100 * result['ci95']:.2f}"


def _format_budget(record: dict[str, Any]) -> str:
    """Format the steps and time of a run. CPU time is preferred, since most runs shared their machine."""
    seconds, kind = (record["cpu_seconds"], "of CPU") if record["cpu_seconds"] else (record["seconds"], "at most")
    time = f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
    return f"{record['steps']:,} steps, {time} {kind}" if record["steps"] else "no training"


def _format_hardware(record: dict[str, Any]) -> str:
    threads = re.search(r"(\d+) threads", record["device"])
    return record["machine"] + (f", {threads[1]} thread" + "s" * (threads[1] != "1") if threads else "")


def _render_run_table(table: Table) -> str:
    lines = []
    for row in table.rows:
        label, accuracies, cost = row.label + row.pretrained, [UNMEASURED] * len(table.tasks), ["", ""]
        if record := row.read_record():
            label += " (transductive)" * all(result["transductive"] for result in record["results"])
            accuracies = list(map(_format_accuracy, record["results"]))
            cost = [_format_budget(record), _format_hardware(record)]
            if len(accuracies) != len(table.tasks):
                raise SystemExit(f"{row.name} has {len(accuracies)} results for the tasks {table.tasks}.")
        lines.append([label, *accuracies, str(row.published), f"`{row.command}`", *cost])
    return _format_markdown_table(["", *table.tasks, "Published", "Command", "Budget", "Hardware"], *lines)


def _render_study_table(row: Row, tasks: tuple[str, ...]) -> str:
    published = row.published if isinstance(row.published, dict) else {}
    if not (record := row.read_record()):
        accuracies = "; ".join(f"{arm}: {accuracy}" for arm, accuracy in published.items())
        return f"`{row.command}`{row.pretrained} is {UNMEASURED}. Published: {accuracies}."
    lines = []
    for arm, results in record["arms"].items():
        cells = [arm + " (transductive)" * results[0]["transductive"]]
        for result in results:
            difference = result["difference"]
            difference_text = (
                f"{100 * difference['mean']:+.2f} ± {100 * difference['ci95']:.2f}, {difference['verdict']}"
                if difference
                else "baseline"
            )
            cells += [_format_accuracy(result), difference_text]
        lines.append(cells + [published.get(arm, "none")] * bool(published))
    header = ["Arm", *(column for task in tasks for column in (task, "Difference")), *["Published"] * bool(published)]
    cost = f"{_format_budget(record)}{' a run' * bool(record['steps'])}; {_format_hardware(record)}"
    return f"`{row.command}`{row.pretrained} ({cost}):\n\n{_format_markdown_table(header, *lines)}"


def _render_csv_table(name: str) -> str:
    """Render `name`.csv, which holds the output of another script in benchmarks/."""
    return _format_markdown_table(*csv.reader((RESULTS / f"{name}.csv").read_text(encoding="utf-8").splitlines()))


def render() -> str:
    tables = read_tables()
    studies = {row.name: (row, table.tasks) for table in tables.values() for row in table.rows if row.study}
    template = jinja2.Template((RESULTS / "page.md.jinja").read_text(encoding="utf-8"), keep_trailing_newline=True)
    return template.render(
        runs=lambda name: _render_run_table(tables[name]),
        study=lambda name: _render_study_table(*studies[name]),
        printed=_render_csv_table,
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
