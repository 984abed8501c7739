import click

import fslkit
from fslkit.cli import completion, shared


@click.command()
@click.argument("recipe", shell_complete=completion.complete_recipes)
@shared.overrides_option
@shared.json_option
@shared.quiet_option
def check(recipe: str, overrides: tuple[str, ...], as_json: bool, quiet: bool) -> None:
    """Validate a recipe, and print it with every default."""
    resolved = fslkit.check(recipe, overrides, progress=not quiet)
    if as_json:
        shared.print_json(resolved.to_table())
    else:
        shared.print_text(resolved.to_toml(), newline=False)
