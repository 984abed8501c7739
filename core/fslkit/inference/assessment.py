"""Summarises cross-validation: the expected accuracy, weak classes and likely label errors.

The field names are part of the stored model format.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import attrs

from fslkit.base.errors import format_list
from fslkit.data.labels import Label
from fslkit.inference.selection import Selection

_WEAK_ACCURACY, _LABEL_ISSUE_PROBABILITY = 0.7, 0.8
_MAX_LISTED_ITEMS = 10


@attrs.frozen
class WeakClass:
    name: Label
    right: int
    tested: int
    taken_for: Label


@attrs.frozen
class LabelIssue:
    example: str
    label: Label
    looks_like: Label
    probability: float


@attrs.frozen(kw_only=True)
class Assessment:
    rule: str
    tested: int = 0
    """Examples that were held out. With none, the probabilities are not calibrated."""
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    """The 95% Wilson interval."""
    weak: list[WeakClass] = attrs.field(factory=list)
    suspects: list[LabelIssue] = attrs.field(factory=list)
    untested: list[Label] = attrs.field(factory=list)
    """Classes with no example to hold out."""
    seen_untested: list[Label] = attrs.field(factory=list)
    """Those of `untested` with examples that the run was trained or validated on."""
    conflicts: list[list[tuple[str, Label]]] = attrs.field(factory=list)
    """For each image that is under several labels, its examples with their labels."""
    unlabelled_used: int | None = None
    outliers: list[str] = attrs.field(factory=list)
    """Examples that are far from the rest of their class. They have no effect on familiarity or its thresholds."""
    copy_count: int = 0
    """Examples that are near-copies of another example of their class."""
    unlabelled_copy_count: int = 0
    """Unlabelled images that were skipped as near-copies of an example or of each other."""
    trained_count: int = 0
    """Examples that the run was trained or validated on, or near-copies of such images. They are never held out."""

    def __str__(self) -> str:
        lines = [f"Classifier: {self.rule}."]
        if self.accuracy is None or self.interval is None:
            lines.append(
                "No example could be held out, so the accuracy is unknown and probabilities are not calibrated."
            )
            lines.append(
                "Add photos that the run has not seen."
                if self.trained_count
                else "Add a second photo to some of the classes, or a first to some that have only attributes."
            )
        else:
            low, high = self.interval
            lines.append(
                f"Accuracy to expect on photos like these: {self.accuracy:.1%} "
                f"({low:.1%} to {high:.1%}, from {self.tested} held-out examples)."
            )
            if small_classes := [label for label in self.untested if label not in self.seen_untested]:
                lines.append(f"That leaves out classes with too few photos to test: {format_list(small_classes)}.")
            if self.seen_untested:
                lines.append(
                    f"That leaves out classes whose photos the run has seen: {format_list(self.seen_untested)}."
                )
        if self.copy_count:
            lines.append(f"{self.copy_count} of the examples are near-copies of others, and each set counts once.")
        if self.trained_count:
            lines.append(f"The run has already seen {self.trained_count} of the examples, so those were not held out.")
        if self.unlabelled_copy_count:
            lines.append(f"Skipped {self.unlabelled_copy_count} of the unlabelled images, which are near-copies.")
        if self.unlabelled_used is not None:
            used = self.unlabelled_used
            lines.append(f"Took in {used} of the unlabelled images." if used else "The unlabelled images did not help.")
        sections = {
            "Weak classes": [
                f"{e.name}: {e.right} of {e.tested} right, most often taken for {e.taken_for}" for e in self.weak
            ],
            "Examples that look mislabelled": [
                f"{e.example}: labelled {e.label}, looks like {e.looks_like} ({e.probability:.0%})"
                for e in self.suspects
            ],
            "Outliers, which have no effect on --reject": self.outliers,
            "The same image under several labels": [
                " = ".join(f"{example} ({label})" for example, label in each) for each in self.conflicts
            ],
        }
        for title, items in sections.items():
            if items:
                overflow = [f"and {len(items) - _MAX_LISTED_ITEMS} more"] * (len(items) > _MAX_LISTED_ITEMS)
                lines.append("\n  ".join([f"{title}:", *items[:_MAX_LISTED_ITEMS], *overflow]))
        return "\n".join(lines)


def assess_model(
    selection: Selection, names: Sequence[str], classes: Sequence[Label], seen_classes: Collection[Label]
) -> Assessment:
    """`names` are those of the labelled examples. `seen_classes` have an example that the run has seen."""
    from scipy.stats import binomtest

    outliers = sorted(names[row] for row in selection.familiarity.outlier_rows.tolist())
    held_out, confusions = selection.held_out, defaultdict[Label, Counter[Label]](Counter)
    labels = selection.examples.labels[:0] if held_out is None else selection.examples.labels[held_out.rows]
    tested_indices = set(labels.tolist())
    untested = [label for index, label in enumerate(classes) if index not in tested_indices]
    seen_untested = [label for label in untested if label in seen_classes]
    assessment = Assessment(rule=selection.name, untested=untested, seen_untested=seen_untested, outliers=outliers)
    if held_out is None:
        return assessment
    probabilities, label_issues = held_out.compute_log_probabilities(selection.scale)[0][:, 0].exp(), []
    for row, label, predicted, probability in zip(
        *(each.tolist() for each in (held_out.rows, labels, held_out.predicted, probabilities)), strict=True
    ):
        confusions[classes[label]][classes[predicted]] += 1
        if predicted != label and probability > _LABEL_ISSUE_PROBABILITY:
            label_issues.append(LabelIssue(names[row], classes[label], classes[predicted], probability))
    weak_classes = [
        WeakClass(name, counts[name], counts.total(), next(each for each, _ in counts.most_common() if each != name))
        for name, counts in confusions.items()
        if counts[name] < _WEAK_ACCURACY * counts.total()
    ]
    correct_count = int((labels == held_out.predicted).sum())
    low, high = binomtest(correct_count, len(labels)).proportion_ci(method="wilson")
    return attrs.evolve(
        assessment,
        tested=len(labels),
        accuracy=correct_count / len(labels),
        interval=(float(low), float(high)),
        weak=sorted(weak_classes, key=lambda each: (each.right / each.tested, each.name)),
        suspects=sorted(label_issues, key=lambda each: -each.probability),
    )
