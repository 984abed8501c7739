"""Runs rows of docs/results.md, and records each in benchmarks/results. Then run results_page.py.

    python benchmarks/measure.py cdfs_omniglot --root DIRECTORY --machine "AMD EPYC"

A finished run in --out is reused, and one of any other recipe is refused, so a record matches its row's command.
"""

import json
from pathlib import Path
from typing import Any

import attrs
import click
from results_page import RESULTS, Row, read_tables

import fslkit


def count_steps(run: fslkit.Run) -> int:
    return max((record["step"] for record in run.metrics), default=0)


def collect_metadata(run: fslkit.Run, machine: str) -> dict[str, Any]:
    times = {key: run.read_json("results.json").get(key) for key in ("seconds", "cpu_seconds")}
    environment = {key: run.metadata[key] for key in ("device", "bfloat16", "versions")}
    return {"machine": machine, "steps": count_steps(run), **times, **environment}


def measure_row(row: Row, root: str | None, out: Path, machine: str) -> dict[str, Any]:
    overrides = [*row.set, *([f"dataset.root={root}"] if root else [])]
    if row.study:
        study = fslkit.ablate(row.study, overrides=overrides, out=out)
        if study.summary.failures:
            raise click.ClickException(str(study.summary.failures))
        arms = {arm.name: list(map(attrs.asdict, arm.results)) for arm in study.summary.arms}
        return {**collect_metadata(fslkit.Run(out / study.summary.arms[0].runs[0]), machine), "arms": arms}
    run = fslkit.run(row.run, overrides, out=out)
    results = fslkit.evaluate(run, row.evaluate) if row.evaluate else run.results
    return {**collect_metadata(run, machine), "results": list(map(attrs.asdict, results))}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True)
@click.option("--root", help="The data set's root.")
@click.option("--out", type=Path, help="The run or study directory. By default, runs/NAME.")
@click.option("--machine", required=True, help="The processor or GPU, as the page should name it.")
def main(names: tuple[str, ...], root: str | None, out: Path | None, machine: str) -> None:
    fslkit.keep_freed_memory()
    rows = {row.name: row for table in read_tables().values() for row in table.rows}
    for name in names:
        record = measure_row(rows[name], root, out or Path("runs", name), machine)
        (RESULTS / f"{name}.json").write_text(json.dumps({"command": rows[name].command, **record}, indent=1) + "\n")


if __name__ == "__main__":
    main()
