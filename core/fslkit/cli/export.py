import click

import fslkit
from fslkit.cli import shared


@click.command()
@click.argument("model", type=click.Path())
@click.option("--out", type=click.Path(), metavar="FILE.onnx", help="By default, model.onnx in the model's directory.")
@click.option("--reject", type=float, metavar="RATE", help="Record the threshold of `fsl predict --reject RATE`.")
def export(model: str, out: str | None, reject: float | None) -> None:
    """Write a model from `fsl fit` as one ONNX file."""
    shared.print_text(fslkit.export(model, out, reject=reject))
