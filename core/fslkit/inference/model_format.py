"""Converts a model to and from the content of `model.json` and the tensors of its weights file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import cattrs
import numpy as np
import torch
from cattrs.strategies import configure_union_passthrough

from fslkit.base.digests import compute_digest
from fslkit.base.errors import CorruptFileError, format_list
from fslkit.base.seeding import use_seed
from fslkit.data.labels import Label
from fslkit.inference.candidates import FittedClassifier, PredictorSpec, resolve_classifier
from fslkit.inference.examples import ClassTable, Examples
from fslkit.inference.familiarity import Familiarity
from fslkit.inference.guards import probe_classifier, refuse_unsuitable_classifier
from fslkit.inference.migration import migrate_format_1
from fslkit.inference.model import Description, PhotoModel
from fslkit.inference.network import create_candidate_source, use_whole_frame
from fslkit.model.data_sizes import DataSizes
from fslkit.model.network import Model
from fslkit.recipe.resolver import resolve_network
from fslkit.recipe.tables import TableReader
from fslkit.registry.lookup import Registry
from fslkit.storage.tensors import Tensors

Content = dict[str, Any]
Groups = dict[str, Tensors]

_SETTINGS = ("classes", "network", "sizes", "whole_frame", "predictor", "detector", "scale", "held_out_count")
"""The keys of `model.json` that the predictions depend on."""
_CONVERTER = cattrs.Converter()
configure_union_passthrough(Label, _CONVERTER)


def serialise_model(model: PhotoModel) -> tuple[Content, Groups]:
    """The content lacks `format` and `weights`."""
    examples, familiarity, table = model.examples, model.familiarity, model.classifier.source.table
    class_tensors = {"attributes": table.attributes, "biases": table.biases}
    groups = {
        "network": model.network.collect_weights(),
        "predictor": model.classifier.scorer.predictor.state_dict(),
        "detector": familiarity.detector.scorer.predictor.state_dict(),
        "classes": {name: tensor for name, tensor in class_tensors.items() if tensor is not None},
        "examples": {
            "features": examples.features,
            "labels": examples.labels,
            "weights": examples.get_weights(),
            "digests": torch.from_numpy(model.example_digests),
            "quantiles": familiarity.quantiles,
            "is_inlier": familiarity.is_inlier,
        },
    }
    return {"plugins": model.network.recipe.get_plugin_versions(), **attrs.asdict(model.description)}, groups


def compute_checksums(content: Content) -> dict[str, str]:
    """A digest of each value. The weights file stores them, which ties `model.json` to it."""
    return {key: compute_digest(value) for key, value in content.items() if key not in ("format", "weights")}


def parse_content(content: Content, groups: Groups, checksums: Mapping[str, str] | None, path: Path) -> Description:
    """Migrate `content` and `groups` in place, and raise `CorruptFileError` unless they describe the same model."""
    advice = "Restore it, or fit again in a new directory. To rename or remove a class, change the examples."
    if checksums is not None and (
        changed := [key for key in _SETTINGS if compute_digest(content.get(key)) != checksums.get(key)]
    ):
        raise CorruptFileError(
            f"{path} does not match its weights: {format_list(changed)} changed after the fit. {advice}"
        )
    try:
        if checksums is None:
            migrate_format_1(content, groups)
        description, labels = _CONVERTER.structure(content, Description), groups["examples"]["labels"]
        attributes = groups.get("classes", {}).get("attributes")
        class_count = int(labels.max()) + 1 if attributes is None else len(attributes)
    except (cattrs.BaseValidationError, KeyError, TypeError) as error:
        raise CorruptFileError(f"{path} is damaged. Restore it, or fit again in a new directory.") from error
    example_count = len(labels) - (description.assessment.unlabelled_used or 0)
    for key, expected_count in {"classes": class_count, "examples": example_count}.items():
        if len(content[key]) != expected_count:
            raise CorruptFileError(
                f"{path} lists {len(content[key])} {key}, but its weights have {expected_count}. {advice}"
            )
    return description


def restore_model(description: Description, groups: Groups, registry: Registry, device: torch.device) -> PhotoModel:
    recipe = resolve_network(TableReader(registry).merge({}, description.network), registry)
    network = Model.restore(recipe, DataSizes.from_json(description.sizes), device, groups.get("network", {}))
    if description.whole_frame:
        use_whole_frame(network)
    stored, table = groups["examples"], ClassTable(description.classes, **groups.get("classes", {}))
    examples = Examples(stored["features"].to(device), stored["labels"], len(table.classes), stored["weights"])

    def restore_classifier(group: str, spec: PredictorSpec, support_examples: Examples) -> FittedClassifier:
        choice = None if spec.classifier is None else resolve_classifier(spec.classifier, registry)
        source, is_detector = create_candidate_source(network, choice, table), group == "detector"
        refuse_unsuitable_classifier(source.name, source.classifier, has_run=True)
        fitted = source.restore(support_examples, spec.candidate, groups.get(group, {}), is_detector=is_detector)
        probe_classifier(fitted, examples.features, is_detector=is_detector)
        return fitted

    with network.use_eval_mode(), use_seed(0, "fit", device=device):
        classifier = restore_classifier("predictor", description.predictor, examples)
        inliers = examples.select_rows(stored["is_inlier"].nonzero()[:, 0])
        detector = restore_classifier("detector", description.detector, inliers)
    familiarity = Familiarity(detector, stored["quantiles"], description.held_out_count, stored["is_inlier"])
    return PhotoModel(description, network, classifier, familiarity, examples, np.array(stored["digests"].numpy()))
