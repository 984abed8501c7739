import click
from click.shell_completion import CompletionItem, get_completion_class

import fslkit
from fslkit.base.streams import divert_prints
from fslkit.cli import shared


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the tab-completion script for SHELL.

    For bash, add to ~/.bashrc: eval "$(fsl completion bash)"
    """
    completion_class = get_completion_class(shell)
    assert completion_class is not None
    shared.print_text(completion_class(context.find_root().command, {}, "fsl", "_FSL_COMPLETE").source())


@divert_prints()
def complete_components(_context: click.Context, _parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    components = fslkit.plugins().components
    return [
        CompletionItem(component.name, help=component.summary)
        for component in components
        if component.name.startswith(prefix)
    ]


@divert_prints()
def complete_recipes(context: click.Context, _parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    """Complete the names of installed recipes or, if none starts with `prefix`, file names."""
    recipes = fslkit.recipes() + fslkit.recipes(studies=True) * (context.command.name == "ablate")
    items = [CompletionItem(recipe.name, help=recipe.summary) for recipe in recipes if recipe.name.startswith(prefix)]
    return items or [CompletionItem(prefix, "file")]
