from typing import Any

import click

import fslkit
from fslkit.cli import shared


@click.command()
@click.argument("paths", type=click.Path(), nargs=-1, required=True)
@click.option("--out", type=click.Path(), metavar="FILE.csv", default="clusters.csv", show_default=True)
@click.option("--report", type=click.Path(), metavar="FILE.html", help="The gallery. By default, beside --out.")
@shared.from_option
@shared.overrides_option
@shared.device_option
@shared.quiet_option
def cluster(paths: tuple[str, ...], out: str, report: str | None, quiet: bool, **options: Any) -> None:
    """Group photos that have no labels.

    PATHS are image files, or directories to search at any depth.
    """
    fslkit.keep_freed_memory()
    page = report or shared.get_report_path(out)
    assignments = fslkit.cluster(paths, out=out, report=page, **options, progress=not quiet)
    cluster_ids = [each.cluster for each in assignments if each.cluster is not None]
    shared.print_text(
        f"Placed {len(cluster_ids)} of {len(assignments)} images in {len(set(cluster_ids))} groups. "
        f"Wrote {out} and {page}."
    )
    errors = [f"{each.path} ({each.error})" for each in assignments if each.error is not None]
    shared.fail_if_unreadable(len(errors), errors[:20])
