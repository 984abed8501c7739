"""Fits a model to labelled images, class attributes and unlabelled images."""

from pathlib import Path

import attrs
import numpy as np
import torch

from fslkit.base.errors import FslError
from fslkit.base.seeding import use_seed
from fslkit.data.examples import LabelledImages
from fslkit.data.image_inputs import ImageInput, get_image_name
from fslkit.inference import copies
from fslkit.inference.assessment import assess_model
from fslkit.inference.candidates import CandidateSource, resolve_default_classifier
from fslkit.inference.examples import ClassTable, Examples
from fslkit.inference.folds import CopyGroups
from fslkit.inference.model import Description, PhotoModel
from fslkit.inference.network import Network, build_network_table, create_candidate_source
from fslkit.inference.selection import select_classifier
from fslkit.model.embedder import Embedder
from fslkit.model.streaming import extract_features
from fslkit.registry.lookup import Registry
from fslkit.storage.content_digests import Digests, compute_row_digests

_RUN_CANDIDATE_NAME = "the run's own"


def check_options(network: Network, has_attributes: bool, has_unlabelled: bool) -> None:
    """Refuse the combinations that cannot work, or in which an option would be ignored."""
    needs_attributes = "class_vectors" in network.model.classifier.required_inputs
    if has_attributes and not (needs_attributes and network.model.sizes.attributes):
        raise FslError("--attributes needs a classifier that was trained on them. Add --from with a zero-shot run.")
    if has_attributes and has_unlabelled:
        raise FslError("Unlabelled images cannot refine classes that attributes define. Remove one of the two options.")
    if needs_attributes and not has_attributes and network.overridden_heads:
        raise FslError(
            f"{network.overridden_heads[0]}: the classifier '{network.recipe.classifier.name}' needs class vectors, so "
            "it is used only with --attributes. Add --attributes, or remove this setting."
        )


def fit_model(
    network: Network,
    pairs: LabelledImages,
    digests: Digests,
    table: ClassTable,
    unlabelled: list[ImageInput],
    registry: Registry,
) -> PhotoModel:
    """`digests` are those of the images in `pairs`."""
    model, classes = network.model, table.classes
    images = [*(image for image, _ in pairs), *unlabelled]
    features = extract_features(embedder := Embedder(model), images)
    feature_digests = compute_row_digests(features.numpy())
    signatures = copies.compute_signatures(images)
    class_indices = {label: index for index, label in enumerate(classes)}
    labels = np.array([class_indices[label] for _, label in pairs], np.int64)
    rows = copies.select_distinct_rows(feature_digests[: len(pairs)], labels)
    examples = Examples(features[rows].to(model.device), torch.from_numpy(labels[rows]), len(classes))
    groups = torch.from_numpy(copies.group_examples(signatures[rows], feature_digests[rows], labels[rows]))
    is_seen = copies.find_seen_examples(digests, signatures[: len(pairs)], network.seen_images)
    is_excluded = torch.from_numpy(np.isin(feature_digests[rows], feature_digests[: len(pairs)][is_seen]))
    new_rows = copies.select_new_rows(signatures, feature_digests, len(pairs))
    new_features = features[new_rows].to(model.device) if len(new_rows) else None

    with model.use_eval_mode(), use_seed(0, "fit", device=model.device):
        default_source = create_candidate_source(model, resolve_default_classifier(registry), table)
        sources = _list_sources(network, table, default_source)
        selection = select_classifier(
            examples, sources, groups, new_features, is_excluded=is_excluded, default_source=default_source
        )
    names, familiarity = [get_image_name(images[row], row) for row in rows.tolist()], selection.familiarity
    assessment = attrs.evolve(
        assess_model(selection, names, classes, {classes[index] for index in labels[is_seen]}),
        conflicts=copies.list_conflicts(groups.numpy(), names, [classes[index] for index in labels[rows]]),
        unlabelled_used=len(selection.examples.labels) - len(names) if unlabelled else None,
        copy_count=len(pairs) - len(CopyGroups(examples.labels, groups).get_first_rows()),
        unlabelled_copy_count=len(unlabelled) - len(new_rows),
        trained_count=int(is_seen.sum()),
    )
    description = Description(
        classes=classes,
        examples=names,
        working_folder=str(Path.cwd()),
        network=build_network_table(model.recipe),
        sizes=model.sizes._asdict(),
        whole_frame=embedder.image.fit == "pad",
        predictor=selection.classifier.spec,
        detector=familiarity.detector.spec,
        scale=selection.scale,
        held_out_count=familiarity.held_out_count,
        assessment=assessment,
    )
    return PhotoModel(description, model, selection.classifier, familiarity, selection.examples, digests[rows])


def _list_sources(network: Network, table: ClassTable, default_source: CandidateSource) -> list[CandidateSource]:
    """A run's classifier competes with the default one, unless its result depends on the user's other settings."""
    model, has_attributes = network.model, table.attributes is not None
    if "class_vectors" in model.classifier.required_inputs and not has_attributes:
        return [default_source]
    source = create_candidate_source(model, None, table)
    if network.run is None or "classifier" in network.overridden_heads:
        return [source]
    source = attrs.evolve(source, name=_RUN_CANDIDATE_NAME)
    return [source] if has_attributes or model.query_encoder is not None else [source, default_source]
