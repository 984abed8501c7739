"""Measures how often an interval covers the mean over random choices of the test classes.

    python benchmarks/class_intervals.py FEATURES.npz [--classes 12] [--test 0.5] [--draws 200]

FEATURES.npz holds `features` and `labels`. Differences are those of knn from prototype, as a study reports them.
"""

import argparse
import tempfile
from pathlib import Path

import attrs
import numpy as np

import fslkit
from fslkit.base.devices import keep_freed_memory
from fslkit.base.seeding import CPU
from fslkit.contracts.episodes import Classes
from fslkit.data.items import Vectors
from fslkit.evaluation.evaluator import Evaluator
from fslkit.evaluation.protocol import EvaluationProtocol
from fslkit.model.data_sizes import DataSizes
from fslkit.model.network import Model
from fslkit.studies.comparison import ArmScores
from fslkit.studies.summary import Arm


def build_models(path: Path, feature_count: int) -> list[Model]:
    with tempfile.TemporaryDirectory() as directory:
        (recipe_path := Path(directory, "recipe.toml")).write_text('[dataset]\nname = "features"\n')
        overrides = [f"dataset.root={path.resolve()}", "dataset.test=0.5", "evaluate.ways=2", "evaluate.queries=5"]
        recipes = [
            fslkit.check(recipe_path, [*overrides, f"classifier={name}"], progress=False)
            for name in ("prototype", "knn")
        ]
    return [Model(recipe, DataSizes(feature_count, 0), CPU, initialise=True) for recipe in recipes]


def format_coverage(rows: list[tuple[float, float]]) -> str:
    means, half_widths = np.transpose(rows)
    return f"{np.mean(abs(means - means.mean()) <= half_widths):.0%} (± {100 * np.median(half_widths):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path)
    parser.add_argument("--classes", type=int, default=12, help="The number of classes to use, from the first.")
    parser.add_argument("--test", type=float, default=0.5, help="The fraction of them that is scored.")
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    keep_freed_memory()
    with np.load(arguments.features) as arrays:
        features, (names, labels) = arrays["features"], np.unique(arrays["labels"], return_inverse=True)
    full_split = fslkit.Split(Vectors(features), labels, names.tolist())
    models, class_count = build_models(arguments.features, features.shape[1]), round(arguments.classes * arguments.test)
    config, rng = attrs.evolve(models[0].recipe.evaluate, episodes=100), np.random.default_rng(0)
    print("ways, shots: coverage (median half-width) of episodes alone | accuracy | paired difference")
    for ways, shots in ((2, 1), (min(5, class_count - 1), 1), (min(5, class_count - 1), 5), (class_count, 1)):
        rows = []
        for _ in range(arguments.draws):
            split = full_split.select(np.isin(labels, rng.choice(arguments.classes, class_count, replace=False)))
            samplers = [config.sampler.create(ways=ways, shots=shots, queries=10)]
            protocol = EvaluationProtocol(
                config, split, Classes(split.labels, split.class_names), samplers, random_classes=True
            )
            baseline, other = (
                ArmScores(
                    Arm(name="", recipe={}, runs=[]), {0: Evaluator(model, protocol).compute_scores()}, seeded=False
                )
                for model in models
            )
            [result], difference = baseline.results, other.estimate_difference(baseline, [0])
            intervals = [(result.accuracy, result.episode_ci95), (result.accuracy, result.ci95)]
            rows.append([*intervals, (difference.mean, difference.compute_half_width())])
        print(f"{ways}, {shots}:", " | ".join(map(format_coverage, zip(*rows, strict=True))), flush=True)


if __name__ == "__main__":
    main()
