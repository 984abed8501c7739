from typing import Any

import click

import fslkit
from fslkit.cli import shared


@click.command()
@click.argument("examples", type=click.Path(), required=False)
@click.option("--out", type=click.Path(), metavar="MODEL", required=True, help="The directory to save the model in.")
@shared.from_option
@click.option("--unlabelled", type=click.Path(), metavar="DIR", help="More photos of the same classes, to refine on.")
@click.option("--attributes", type=click.Path(), metavar="CSV", help="With a zero-shot run: a row for each class.")
@shared.overrides_option
@shared.device_option
@shared.json_option
@shared.quiet_option
def fit(examples: str | None, out: str, as_json: bool, quiet: bool, **options: Any) -> None:
    """Learn your own classes from a few photos of each.

    EXAMPLES is a directory with one subdirectory of photos for each class, or a CSV file of paths and labels.
    """
    import attrs

    fslkit.keep_freed_memory()
    model = fslkit.fit(examples, out=out, **options, progress=not quiet)
    if as_json:
        shared.print_json({"classes": model.classes, **attrs.asdict(model.assessment), "folder": out})
    else:
        shared.print_text(f"{model}\nModel folder: {out}")
