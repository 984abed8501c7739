import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from fslkit import FewShotClassifier
from helpers import blobs


def split_shots(points, labels, shots):
    is_training = np.arange(len(labels)) % np.bincount(labels)[0] < shots
    return points[is_training], labels[is_training], points[~is_training], labels[~is_training]


def test_estimator_passes_scikit_learn_checks():
    results = check_estimator(FewShotClassifier(), on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 40


@pytest.mark.parametrize("shots", [2, 5, 20])
def test_probabilities_are_calibrated_and_the_expected_accuracy_is_not_inflated(shots):
    train, labels, test, truth = split_shots(*blobs(100, 50, size=32, spread=1.3), shots)
    model = FewShotClassifier().fit(train, labels)
    accuracy = model.score(test, truth)
    assert model.predict_proba(test).max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)
    assert model.accuracy_ < accuracy + 0.03


def test_classes_with_several_modes_get_the_nearest_example():
    points, modes = blobs(40, 6, size=4, spread=0.05)
    model = FewShotClassifier().fit(points, modes % 2)
    assert "nearest example" in model.rule_
    assert model.accuracy_ > 0.95


def test_class_with_one_example_is_not_dominated():
    points, labels = blobs(20, 40, size=64, spread=1.3)
    is_training = np.arange(len(labels)) % 40 < np.where(labels % 2, 1, 20)
    is_tested = ~is_training & (labels % 2 == 1)
    assert (
        FewShotClassifier().fit(points[is_training], labels[is_training]).score(points[is_tested], labels[is_tested])
        > 0.5
    )


def test_unlabelled_samples_help():
    train, labels, test, truth = split_shots(*blobs(30, 80, size=32, spread=1.1), 3)
    plain = FewShotClassifier().fit(train, labels).score(test[::2], truth[::2])
    assert FewShotClassifier().fit(train, labels, test[1::2]).score(test[::2], truth[::2]) > plain + 0.02
