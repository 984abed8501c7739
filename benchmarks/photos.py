"""Measures the default model's accuracy, calibration, rejection and clustering, on one directory per class.

python benchmarks/photos.py CUB_200_2010/images --shots 5 --draws 5
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_mutual_info_score, roc_auc_score

import fslkit
from fslkit.base.results import compute_half_interval


def compute_calibration_error(confidences, is_correct, bin_count=15):
    bin_indices = np.minimum((confidences * bin_count).astype(int), bin_count - 1)
    return np.abs(np.bincount(bin_indices, is_correct - confidences)).sum() / len(is_correct)


def measure_draw(classes, shots, rng):
    """Fit on `shots` random images per class, and use all other images as queries."""
    shuffled = {name: [paths[index] for index in rng.permutation(len(paths))] for name, paths in classes.items()}
    examples = {name: paths[:shots] for name, paths in shuffled.items()}
    queries, true_labels = zip(
        *((path, name) for name, paths in shuffled.items() for path in paths[shots:]), strict=True
    )
    model = fslkit.fit(examples, progress=False)
    predictions = model.predict(queries)
    is_correct = np.array([prediction.label for prediction in predictions]) == np.array(true_labels)

    known_classes = rng.permutation(list(classes))[: len(classes) // 2]
    open_set_model = fslkit.fit({name: examples[name] for name in known_classes}, progress=False)
    open_set_predictions = open_set_model.predict(queries, reject=0.05)
    is_known = np.isin(true_labels, known_classes)
    rejected = np.array([prediction.label == "unknown" for prediction in open_set_predictions])
    return {
        "accuracy": is_correct.mean(),
        "accuracy that fit expected": model.assessment.accuracy or np.nan,
        "calibration error": compute_calibration_error(
            np.array([prediction.probability for prediction in predictions]), is_correct
        ),
        "AUROC, half unknown": roc_auc_score(is_known, [prediction.familiarity for prediction in open_set_predictions]),
        "known rejected at 0.05": rejected[is_known].mean(),
        "unknown rejected at 0.05": rejected[~is_known].mean(),
    }


def measure_uneven_rejection(classes, shots, rng):
    """Up to 12 classes, of which half have one example and half have `shots`."""
    names = rng.permutation(list(classes))[:12]
    shuffled = {name: [classes[name][index] for index in rng.permutation(len(classes[name]))] for name in names}
    sizes = {name: shots if index % 2 else 1 for index, name in enumerate(names)}
    model = fslkit.fit({name: shuffled[name][:size] for name, size in sizes.items()}, progress=False)
    rates = {}
    for size in (1, shots):
        predictions = model.predict([shuffled[name][size:] for name in names if sizes[name] == size], reject=0.05)
        rates[f"known rejected at 0.05, classes of {size}"] = np.mean(
            [prediction.label == "unknown" for prediction in predictions]
        )
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shots", type=int, nargs="+", default=[5])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--uneven", action="store_true", help="Measure rejection with two class sizes instead.")
    arguments = parser.parse_args()
    fslkit.keep_freed_memory()
    classes = fslkit.read_classes(arguments.directory)
    true_labels = np.repeat(list(classes), [len(paths) for paths in classes.values()])
    assignments = fslkit.cluster(classes.values())  # also fills the cache
    clusters = np.array([assignment.cluster or 0 for assignment in assignments])
    ami = adjusted_mutual_info_score(true_labels[clusters > 0], clusters[clusters > 0])
    print(f"{len(true_labels)} images of {len(classes)} classes")
    print(f"{clusters.max()} clusters contain {np.mean(clusters > 0):.3f} of them, at AMI {ami:.3f}", flush=True)
    for shots in arguments.shots:
        measure = measure_uneven_rejection if arguments.uneven else measure_draw
        draws = [measure(classes, shots, np.random.default_rng(seed)) for seed in range(arguments.draws)]
        for name in draws[0]:
            values = np.array([draw[name] for draw in draws])
            print(f"{shots}-shot {name}: {values.mean():.4f} ± {compute_half_interval(values):.4f}", flush=True)
