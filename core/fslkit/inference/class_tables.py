"""Reads the classes of a model, with the attributes and biases that a zero-shot run scores them by."""

from pathlib import Path

from fslkit.base.errors import FslError, did_you_mean, format_list
from fslkit.data.examples import LabelledImages
from fslkit.data.labels import Label
from fslkit.data.names import normalise_name
from fslkit.data.tables.attribute_tables import read_attributes
from fslkit.inference.examples import ClassTable
from fslkit.inference.network import Network
from fslkit.inference.seen_classes import compute_class_biases
from fslkit.registry.lookup import Registry


def read_class_table(
    network: Network, pairs: LabelledImages, attributes_path: Path | None, registry: Registry
) -> ClassTable:
    labels = {label for _, label in pairs}
    rows = {} if attributes_path is None else _read_rows(network, labels, attributes_path)
    classes = sorted(rows or labels)
    if len(classes) < 2:
        count_text = f"only one, '{classes[0]}'" if classes else "none"
        raise FslError(
            f"A model needs two classes or more, and there is {count_text}. Pass one subdirectory for each class."
        )
    attributes = network.model.scale_attributes([rows[label] for label in classes] if rows else None)
    if attributes is not None and "shots" not in network.model.classifier.required_inputs:
        return ClassTable(classes, attributes, compute_class_biases(network, classes, attributes, registry))
    if missing := [label for label in classes if label not in labels]:
        raise FslError(
            f"The classifier '{network.recipe.classifier.name}' needs examples of every class, and there are none of "
            f"{format_list(missing)}. Add photos, or remove those rows from {attributes_path}."
        )
    return ClassTable(classes, attributes)


def _read_rows(network: Network, labels: set[Label], path: Path) -> dict[Label, list[float]]:
    """Each row under the label of the class with photos that it matches. The keys are all `int` or all `str`."""
    sizes = network.model.sizes
    rows = read_attributes(path, sizes.attributes, sizes.attribute_names, sizes.attribute_ranges)
    names = set(map(str, labels))
    spellings = {normalise_name(name): name for name in names - rows.keys()}
    rows = {(name if name in names else spellings.get(normalise_name(name), name)): row for name, row in rows.items()}
    if missing := sorted(names - rows.keys()):
        raise FslError(
            f"{path} has no row for {format_list(missing)}. Classes with photos need one too, or they would "
            f"win over those without. {did_you_mean(missing[0], rows.keys() - names)}"
        )
    if not any(isinstance(label, int) for label in labels):
        return dict[Label, list[float]](rows.items())
    if texts := [name for name in rows if not name.removeprefix("-").isdecimal() or str(int(name)) != name]:
        raise FslError(
            f"The labels are integers, but {path} has rows for {format_list(texts)}. Pass the labels as strings."
        )
    return {int(name): row for name, row in rows.items()}
