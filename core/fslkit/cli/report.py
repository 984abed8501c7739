import click

import fslkit
from fslkit.cli import shared


@click.command()
@click.argument("directories", nargs=-1, required=True, type=click.Path())
@click.option(
    "--out",
    type=click.Path(),
    metavar="FILE",
    help="The output file. By default, report.html in the only input directory, or in the working directory.",
)
@click.option("--arm", "arms", multiple=True, metavar="NAME", help="Show this arm's map, confusions and neighbours.")
@shared.device_option
@shared.quiet_option
def report(directories: tuple[str, ...], out: str | None, arms: tuple[str, ...], device: str, quiet: bool) -> None:
    """Write a self-contained HTML report for runs or a study.

    Runs that differ only in their seed count as one arm, and the first is the baseline.
    """
    fslkit.keep_freed_memory()
    shared.print_text(fslkit.report(*directories, out=out, arms=arms, device=device, progress=not quiet))
