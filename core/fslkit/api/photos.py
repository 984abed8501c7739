"""The photo commands, as Python functions."""

from collections import Counter
from collections.abc import Iterable
from itertools import tee
from pathlib import Path
from typing import NamedTuple

from fslkit.api.context import AnyPath, enter_command
from fslkit.base.devices import choose_device
from fslkit.base.errors import FslError, require_extra
from fslkit.base.events import track_progress
from fslkit.data.examples import LabelledInputs, read_examples
from fslkit.data.image_inputs import (
    ImageInput,
    ImageInputs,
    get_image_name,
    iterate_images,
    materialise_images,
    report_skipped_files,
)
from fslkit.inference import csv_outputs as outputs
from fslkit.inference.class_tables import read_class_table
from fslkit.inference.clustering import ClusterAssignment, cluster_images
from fslkit.inference.copies import compute_digests
from fslkit.inference.directory import ModelDirectory, refuse_model_file
from fslkit.inference.fitting import check_options, fit_model
from fslkit.inference.lineage import Lineage
from fslkit.inference.model import PhotoModel
from fslkit.inference.network import open_network
from fslkit.recipe.tables import Overrides
from fslkit.reports.galleries import LowConfidenceBuffer, write_clusters
from fslkit.reports.templates import check_page_target
from fslkit.runs.directory import Run


class PredictionCounts(NamedTuple):
    images: int
    unreadable: int
    first_errors: list[str]
    """Up to 20 of the unreadable images, each with its error."""


def fit(
    examples: "LabelledInputs | None" = None,
    labels: Iterable[object] | None = None,
    *,
    out: AnyPath | None = None,
    run: Run | AnyPath | None = None,
    unlabelled: "ImageInputs | None" = None,
    attributes: AnyPath | None = None,
    overrides: Overrides = (),
    device: str = "auto",
    progress: bool = True,
) -> PhotoModel:
    """Fit a model to class directories, a CSV file, a mapping from classes to images, or images with their labels.

    `run` is a trained run to use in place of the default backbone. With `out`, the model is saved there.
    """
    with enter_command(progress) as registry:
        if examples is None and attributes is None:
            raise FslError(
                "No examples. Pass a directory with one subdirectory of photos for each class, or a CSV file."
            )
        if examples is None and labels is not None:
            raise FslError("labels has no effect without examples. Pass the images that it labels, or remove it.")
        pairs = [] if examples is None else read_examples(examples, labels)
        unlabelled_inputs = [] if unlabelled is None else _list_images(unlabelled)
        inputs = [image for image, _ in pairs]
        network = open_network(
            _open_run(run), overrides, [*inputs, *unlabelled_inputs], registry, choose_device(device)
        )
        check_options(network, attributes is not None, bool(unlabelled_inputs))
        table, digests = read_class_table(network, pairs, _expand_path(attributes), registry), compute_digests(inputs)
        if out is not None:
            names = (get_image_name(image, index) for index, image in enumerate(inputs))
            lineage = Lineage.create(table.classes, (label for _, label in pairs), names, digests, str(Path.cwd()))
            ModelDirectory(out).check_writable(lineage)
        model = fit_model(network, pairs, digests, table, unlabelled_inputs, registry)
        if out is not None:
            model.save(out)
        return model


def load(folder: AnyPath, *, device: str = "auto") -> PhotoModel:
    """Open a model that `fit` saved."""
    with enter_command(False) as registry:
        return ModelDirectory(folder).read(registry, choose_device(device))


def predict(
    model: PhotoModel | AnyPath,
    images: ImageInputs,
    *,
    out: AnyPath | None = None,
    report: AnyPath | None = None,
    top: int = 3,
    reject: float | None = None,
    device: str = "auto",
    progress: bool = True,
) -> PredictionCounts:
    """Write predictions as CSV, to `out` or else to stdout. To have them as objects, use `PhotoModel.predict`."""
    with enter_command(progress):
        csv_path, report_path, skipped = _expand_path(out), _expand_path(report), Counter[str]()
        _check_targets(csv_path, outputs.build_prediction_header(0), report_path)
        images = materialise_images(images)
        if not (count := sum(1 for _ in iterate_images(images, skipped))):
            raise FslError("Found no images. Pass image files, or directories that contain some.")
        report_skipped_files(skipped)
        if not isinstance(model, PhotoModel):
            model = load(model, device=device)
        elif device.lower() != "auto" and choose_device(device) != model.network.device:
            raise FslError(
                f"device is '{device}', but the model is already on {model.network.device}. Pass device to "
                "fslkit.fit or fslkit.load, or pass the model's directory."
            )
        gallery_inputs, model_inputs = tee(iterate_images(images))
        predictions, top = model.stream(model_inputs, top=top, reject=reject), min(top, len(model.classes))
        gallery, unreadable, errors = LowConfidenceBuffer(), 0, list[str]()
        with outputs.open_csv_writer(csv_path, outputs.build_prediction_header(top)) as write:
            for prediction, image in track_progress(zip(predictions, gallery_inputs, strict=True), "Predicting", count):
                write(outputs.build_prediction_row(prediction, top))
                gallery.add(prediction, image)
                unreadable += prediction.error is not None
                if prediction.error is not None and len(errors) < 20:
                    errors.append(f"{prediction.path} ({prediction.error})")
        if report_path is not None:
            gallery.write(report_path, model)
        return PredictionCounts(gallery.count, unreadable, errors)


def cluster(
    images: ImageInputs,
    *,
    out: AnyPath | None = None,
    report: AnyPath | None = None,
    run: Run | AnyPath | None = None,
    overrides: Overrides = (),
    device: str = "auto",
    progress: bool = True,
) -> list[ClusterAssignment]:
    """Cluster images that have no labels. `out` is a CSV file to write, and `report` a gallery page."""
    with enter_command(progress) as registry:
        csv_path, report_path, inputs = _expand_path(out), _expand_path(report), _list_images(images)
        _check_targets(csv_path, ClusterAssignment._fields, report_path)
        network = open_network(_open_run(run), overrides, inputs, registry, choose_device(device), clustering=True)
        if (labeller := network.recipe.pseudo_labeller) is None:
            raise FslError("pseudo_labeller: clustering needs one. Keep the default, or name another.")
        assignments = cluster_images(network.model, run is not None, labeller.create(), inputs)
        if csv_path is not None:
            with outputs.open_csv_writer(csv_path, ClusterAssignment._fields) as write:
                for each in assignments:
                    write(each._replace(typicality=each.typicality and round(each.typicality, 4)))
        if report_path is not None:
            write_clusters(report_path, assignments, inputs, network.model.image)
        return assignments


def export(model: AnyPath, out: AnyPath | None = None, *, reject: float | None = None) -> Path:
    """Write a saved model as one ONNX file, by default `model.onnx` in its directory, and return the path."""
    with enter_command(False):
        if isinstance(model, PhotoModel):
            raise FslError("export takes a model's directory. Call model.save(directory), and pass that directory.")
        require_extra("onnx", "onnxscript")
        from fslkit.inference.exporting import export_onnx

        path = _expand_path(out) or ModelDirectory(model).folder / "model.onnx"
        refuse_model_file(path, "--out")
        export_onnx(load(model, device="cpu"), path, reject)
        return path


def _expand_path(value: AnyPath | None) -> Path | None:
    return None if value is None else Path(value).expanduser()


def _open_run(value: Run | AnyPath | None) -> Run | None:
    return value if value is None or isinstance(value, Run) else Run(value)


def _list_images(images: ImageInputs) -> list[ImageInput]:
    inputs = list(iterate_images(images, skipped := Counter[str]()))
    if not inputs:
        raise FslError("Found no unlabelled images. Pass image files, or directories that contain some.")
    report_skipped_files(skipped)
    return inputs


def _check_targets(csv_path: Path | None, header: Iterable[str], report_path: Path | None) -> None:
    outputs.check_csv_target(csv_path, list(header))
    if report_path is not None:
        refuse_model_file(report_path, "--report")
        check_page_target(report_path)
        if csv_path is not None and report_path.resolve() == csv_path.resolve():
            raise FslError(f"--out and --report are both {report_path}. Set them to different files.")
