import json

import click

import fslkit
from fslkit.cli import completion, shared


@click.command()
@click.argument("name", required=False, shell_complete=completion.complete_components)
@click.option("--check", is_flag=True, help="Import every component too, and exit with status 1 on a plugin error.")
@shared.json_option
def plugins(name: str | None, check: bool, as_json: bool) -> None:
    """List the installed components, or NAME's options."""
    components, errors = fslkit.plugins(name, check=check)
    if as_json:
        descriptions = [
            {**component._asdict(), "options": [option._asdict() for option in component.options or ()]}
            for component in components
        ]
        shared.print_json({"components": descriptions, "faults": errors})
    elif name is None:
        shared.print_columns(
            [[component.slot, component.name, component.summary, component.origin] for component in components]
        )
    else:
        for component in components:
            shared.print_text(f"{component.name} ({component.slot}, from {component.origin}): {component.summary}")
            for option in component.options or ():
                default = "(required)" if option.default is None else f"= {json.dumps(option.default)}"
                shared.print_text(f"  {option.name} {default}\n      {option.doc} Takes {option.type}.")
    for error in () if as_json else errors:
        click.echo(error, err=True)
    if check and errors:
        raise SystemExit(1)
