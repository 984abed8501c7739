import click

import fslkit
from fslkit.cli import shared
from fslkit.registry.hooks import SLOTS


@click.command()
@click.argument("name")
@click.option(
    "--slot",
    required=True,
    type=click.Choice(SLOTS, case_sensitive=False),
    help="The slot that the component fills.",
)
def new_plugin(name: str, slot: str) -> None:
    """Write an installable plugin, with a working component, a test and a recipe.

    NAME is the package name. For fsl-plugin-xyz, the component is named xyz.
    """
    scaffold = fslkit.new_plugin(name, slot)
    shared.print_text(f"Wrote {scaffold.folder}. The component is in {scaffold.source}. Next:\n")
    for line in (
        f"pip install -e './{scaffold.folder}[test]'",
        f"pytest {scaffold.folder}",
        f"fsl run {scaffold.recipe}",
    ):
        shared.print_text(f"  {line}")
