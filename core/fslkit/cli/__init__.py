"""The `fsl` command: a thin wrapper over the Python API. Only the commands that need torch import it."""

from collections.abc import Sequence
from typing import Any

import click

from fslkit.base.distributions import get_version, translate_metadata_errors
from fslkit.base.errors import FslError
from fslkit.base.streams import divert_prints, divert_stdout_descriptor
from fslkit.cli import (
    ablate,
    cache,
    check,
    cluster,
    completion,
    evaluate,
    export,
    fit,
    new_plugin,
    plugins,
    predict,
    recipes,
    report,
    run,
    schema,
)


class _CommandGroup(click.Group):
    def main(self, args: Sequence[str] | None = None, *other_args: Any, **options: Any) -> Any:
        """Divert file descriptor 1. Without `args` and in standalone mode, click exits, so it is not restored."""
        with divert_stdout_descriptor(until_exit=args is None and options.get("standalone_mode", True)):
            return super().main(args, *other_args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with translate_metadata_errors():
                return super().invoke(ctx)
        except FslError as error:
            raise click.ClickException(str(error)) from error


def _print_version(context: click.Context, _parameter: click.Parameter, is_requested: bool) -> None:
    if is_requested and not context.resilient_parsing:
        click.echo(f"{context.info_name}, version {get_version('fslkit')}")
        context.exit()


@click.group(
    cls=_CommandGroup,
    commands=[
        run.run,
        check.check,
        evaluate.evaluate,
        ablate.ablate,
        report.report,
        fit.fit,
        predict.predict,
        cluster.cluster,
        export.export,
        plugins.plugins,
        recipes.recipes,
        cache.cache,
        new_plugin.new_plugin,
        schema.schema,
        completion.completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Learn image classes from few examples, from attributes alone, or from no labels.

    \b
    Your own photos:  fsl fit examples/ --out model
    A method:         fsl run quickstart
    """


# Only the callbacks are wrapped, since click prints help and completions to `sys.stdout`.
for _command in (*main.commands.values(), *cache.cache.commands.values()):
    assert _command.callback is not None
    _command.callback = divert_prints()(_command.callback)
