import click

import fslkit
from fslkit.cli import shared


@click.command()
@click.option("--studies", is_flag=True, help="List the studies for `fsl ablate` instead.")
@shared.json_option
def recipes(studies: bool, as_json: bool) -> None:
    """List the installed recipes, which can be run by name."""
    listings = fslkit.recipes(studies=studies)
    if as_json:
        shared.print_json([listing._asdict() for listing in listings])
    else:
        shared.print_columns([[listing.name, listing.summary] for listing in listings])
