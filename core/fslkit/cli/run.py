import click

import fslkit
from fslkit.cli import completion, shared


@click.command()
@click.argument("recipe", shell_complete=completion.complete_recipes)
@shared.overrides_option
@click.option("--out", type=click.Path(), metavar="DIR", help="The run directory.  [default: in runs/]")
@shared.device_option
@shared.tensorboard_option
@shared.json_option
@shared.quiet_option
def run(
    recipe: str, overrides: tuple[str, ...], out: str | None, device: str, tensorboard: bool, as_json: bool, quiet: bool
) -> None:
    """Train and score a recipe. A repeated command resumes the run.

    RECIPE is a TOML file, or a name from `fsl recipes`.
    """
    fslkit.keep_freed_memory()
    finished_run = fslkit.run(recipe, overrides, out=out, device=device, tensorboard=tensorboard, progress=not quiet)
    if as_json:
        shared.print_json({**finished_run.read_json("results.json"), "folder": finished_run.folder})
    else:
        shared.print_results(finished_run.results, finished_run.before)
        shared.print_text(f"Run directory: {finished_run.folder}")
