"""Options and output functions that several commands share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fslkit.base.streams import get_result_stream
from fslkit.base.text_tables import format_columns

if TYPE_CHECKING:
    from fslkit.base.results import Result

overrides_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a recipe key, as in sampler.ways=5."
)
device_option = click.option("--device", default="auto", show_default=True, help="auto, cpu, mps, cuda or cuda:N.")
tensorboard_option = click.option("--tensorboard", is_flag=True, help="Log training for TensorBoard too.")
from_option = click.option(
    "--from", "run", type=click.Path(), metavar="RUN", help="A trained run to use instead of the default backbone."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Suppress progress and notices.")


def print_text(text: object, newline: bool = True) -> None:
    """Print a result to stdout. Within a command, `print` and `click.echo` write to stderr."""
    click.echo(text, get_result_stream(), nl=newline)


def print_json(content: object) -> None:
    print_text(json.dumps(content, indent=2, default=str))


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    print_text(format_columns(rows))


def print_results(results: "Sequence[Result]", before: "Sequence[Result]" = ()) -> None:
    if not results:
        print_text("The data set has no labels, so there is no score.")
        return
    columns = {"before": before, "after": results} if before else {"accuracy": results}
    rows = [["split", "task", "episodes", *(f"{name} (%)" for name in columns)]]
    for index, result in enumerate(results):
        task = ", ".join([result.task, *result.qualifiers])
        accuracies = [column[index].formatted_accuracy for column in columns.values()]
        accuracies[-1] += ", no better than chance" * result.at_chance
        rows.append([result.split, task, str(result.episodes), *accuracies])
    print_columns(rows)


def get_report_path(csv_path: str) -> str:
    """Return `csv_path` with the suffix ".html"."""
    return str(Path(csv_path).parent / f"{Path(csv_path).stem}.html")


def fail_if_unreadable(unreadable_count: int, error_messages: Sequence[str]) -> None:
    if unreadable_count:
        heading = f"Could not read {unreadable_count} of the images: see their rows. The others were processed."
        raise click.ClickException("\n  ".join([heading, *error_messages]))
