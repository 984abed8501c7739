"""A model as an ONNX graph, with metadata that describes its input."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from fslkit.base.errors import FslError
from fslkit.data.images.format import PADDING_VALUE, ImageFormat
from fslkit.inference.model import PhotoModel
from fslkit.inference.onnx_files import write_onnx
from fslkit.storage.ownership import check_output_file

_PRODUCER = "fslkit"


class _ExportedModel(nn.Module):
    """uint8 `[N, H, W, C]` images to probabilities and familiarity."""

    def __init__(self, model: PhotoModel) -> None:
        super().__init__()
        self.embedder, self.classifier, self.detector = model.embedder, model.classifier, model.familiarity.detector
        self.scale = model.description.scale

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embedder(images)
        return (self.scale * self.classifier(features)).softmax(dim=1), self.detector.compute_familiarity(features)


def export_onnx(model: PhotoModel, path: Path, reject: float | None) -> None:
    """The model is on the CPU. The file computes in float32."""
    check_output_file(path, "--out")
    image = model.embedder.image
    height, width = image.stored_size
    metadata = {
        "classes": model.classes,
        "input": _describe_input(image),
        "unknown_below": None if reject is None else model.get_threshold(reject),
    }
    model.network.autocast = False
    try:
        with model.network.use_eval_mode(), _silence_exporter():
            program = torch.onnx.export(
                _ExportedModel(model).eval(),
                (torch.zeros(2, height, width, image.channels, dtype=torch.uint8),),
                input_names=[_get_input_name(image)],
                output_names=["probabilities", "familiarity"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise FslError(
            f"A component of this model cannot be exported to ONNX. Fit with another. {error.__cause__ or error}"
        ) from error
    assert program is not None
    program.model.producer_name = _PRODUCER
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph:
        node.metadata_props.clear()  # these hold stack traces, with this machine's paths
    write_onnx(program.model, path)


def _get_input_name(image: ImageFormat) -> str:
    """Code written for fslkit 0.2.0 feeds a centre crop to `images`, and must fail on a model of the whole frame."""
    is_released_preprocessing = image.fit == "crop" or (image.fit == "stretch" and image.decoder_version == 1)
    return "images" if is_released_preprocessing else "frames"


def _describe_input(image: ImageFormat) -> dict[str, object]:
    """All that a caller needs to convert an image to the input. The graph does the normalisation."""
    height, width = image.stored_size
    return {
        "name": _get_input_name(image),
        "height": height,
        "width": width,
        "channels": image.channels,
        "fit": image.fit,
        "interpolation": image.interpolation,
        "padding_value": PADDING_VALUE if image.fit == "pad" else None,
        "white_level": image.white_level,
        "decoder_version": image.decoder_version,
    }


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """The exporter's warnings concern only its own developers."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
