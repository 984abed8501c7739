import click

import fslkit
from fslkit.cli import shared


@click.command()
def schema() -> None:
    """Print a JSON Schema of recipes, for editors. It covers every installed plugin."""
    shared.print_json(fslkit.schema())
