import click

import fslkit
from fslkit.cli import shared


@click.command()
@click.argument("run", type=click.Path())
@shared.overrides_option
@shared.device_option
@shared.json_option
@shared.quiet_option
def evaluate(run: str, overrides: tuple[str, ...], device: str, as_json: bool, quiet: bool) -> None:
    """Score a run on other data, episodes or classifiers.

    RUN is an output directory of `fsl run`. It is not modified.
    """
    import attrs

    fslkit.keep_freed_memory()
    results = fslkit.evaluate(run, overrides, device=device, progress=not quiet)
    if as_json:
        shared.print_json({"format": fslkit.Run.FORMAT, "results": list(map(attrs.asdict, results))})
    else:
        shared.print_results(results)
