from typing import Any

import click

import fslkit
from fslkit.cli import shared


@click.command()
@click.argument("model", type=click.Path())
@click.argument("paths", type=click.Path(), nargs=-1, required=True)
@click.option("--out", type=click.Path(), metavar="FILE.csv", help="By default, the rows go to stdout.")
@click.option(
    "--report",
    type=click.Path(),
    is_flag=False,
    flag_value="",
    metavar="[FILE.html]",
    help="Write a gallery, least certain first. By default, beside --out.",
)
@click.option("--top", type=int, default=3, show_default=True, help="How many of the best classes to list.")
@click.option("--reject", type=float, metavar="RATE", help="Answer 'unknown', wrongly for this share of known images.")
@shared.device_option
@shared.quiet_option
def predict(
    model: str, paths: tuple[str, ...], out: str | None, report: str | None, quiet: bool, **options: Any
) -> None:
    """Classify photos with a model from `fsl fit`.

    PATHS are image files, or directories to search at any depth.
    """
    fslkit.keep_freed_memory()
    page = shared.get_report_path(out or "predictions") if report == "" else report
    counts = fslkit.predict(model, paths, out=out, report=page, **options, progress=not quiet)
    if out is not None:
        shared.print_text(
            f"Wrote {counts.images} rows to {out}" + f", and a gallery to {page}" * (page is not None) + "."
        )
    shared.fail_if_unreadable(counts.unreadable, counts.first_errors)
