import signal
from typing import Any

import click

import fslkit
from fslkit.cli import completion, shared


@click.command()
@click.argument("source", shell_complete=completion.complete_recipes)
@click.option(
    "--vary", multiple=True, metavar="KEY=A,B", help="Values to compare, as in query_encoder=none,attention_cnn."
)
@shared.overrides_option
@click.option("--seeds", type=int, help="Seeds per arm.  [default: 3]")
@click.option(
    "--one-at-a-time", "design", flag_value="one_at_a_time", default=None, help="Vary one key at a time, not as a grid."
)
@click.option("--baseline", metavar="ARM", help="The arm to compare with.  [default: the first]")
@click.option("--pick", is_flag=True, default=None, help="Select options: rank the arms on validation classes.")
@click.option("--out", type=click.Path(), metavar="DIR", help="The study directory.  [default: in studies/]")
@click.option(
    "--jobs", type=int, default=1, show_default=True, help="Worker processes, which share CPU threads and GPUs."
)
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster.")
@click.option("--cpus", type=int, default=1, show_default=True, help="With --ray: CPUs per run.")
@click.option("--gpus", type=float, help="With --ray: GPUs per run, such as 0.25.  [default: 1, if there are any]")
@shared.device_option
@shared.tensorboard_option
@click.option("--dry-run", is_flag=True, help="Validate and list the arms without running them.")
@shared.json_option
@shared.quiet_option
def ablate(source: str, dry_run: bool, as_json: bool, quiet: bool, **options: Any) -> None:
    """Run a study and compare its arms. A repeated command runs only the missing jobs.

    SOURCE is a recipe or a study file, by path or by a name from `fsl recipes [--studies]`.
    """
    fslkit.keep_freed_memory()
    if dry_run:
        arms = fslkit.check_study(source, **options, progress=not quiet)
        if as_json:
            shared.print_json({name: recipe.to_table() for name, recipe in arms.items()})
        else:
            shared.print_text("\n".join(arms))
        return
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers are stopped too
    try:
        study = fslkit.ablate(source, **options, progress=not quiet)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    if as_json:
        shared.print_json({**study.read_json("study.json"), "folder": study.folder})
    else:
        shared.print_text(f"{study}\nReport: {study.folder / 'report.html'}")
    if failures := study.summary.failures:
        raise fslkit.FslError(f"{len(failures)} of the arms failed. Run the same command to retry them.")
