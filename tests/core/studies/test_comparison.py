import csv
import io

import numpy as np
import pytest

from fslkit import Result
from fslkit.evaluation.scores import Scores
from fslkit.studies import tables
from fslkit.studies.comparison import ArmScores, compare_arms
from fslkit.studies.summary import Arm

EPISODE_ACCURACIES = np.random.default_rng(0).normal(0.7, 0.1, 200)


def build_arm(name, *gains, seeded=True, split="test", episode_key="same", first_seed=0):
    """Return an arm with one seed per accuracy gain, or a failed arm if there are no `gains`."""
    result = Result(split=split, ways=5, shots=1, accuracy=0, ci95=0, episodes=200, transductive=False)
    scores = {
        seed: Scores([result], [EPISODE_ACCURACIES + gain], episode_key) for seed, gain in enumerate(gains, first_seed)
    }
    return ArmScores(Arm(name=name, recipe={}, runs=[], failure=None if gains else "Out of memory."), scores, seeded)


def get_verdicts(*arms):
    summary = compare_arms("", arms, arms[0].arm.name)
    return [arm.results[0].difference.verdict for arm in summary.arms[1:]]


def test_paired_test_detects_gain_smaller_than_each_arms_interval():
    first, second = compare_arms("", [build_arm("a", 0, 0.02, -0.02), build_arm("b", 0.003, 0.0231, -0.0171)], "a").arms
    difference = second.results[0].difference
    assert difference.mean == pytest.approx(second.results[0].accuracy - first.results[0].accuracy)
    assert (difference.verdict, difference.mean < first.results[0].ci95 / 10) == ("higher", True)


def test_verdicts_follow_holm_adjusted_significance():
    base = build_arm("base", 0, 0, 0)
    others = [
        build_arm("a", 0.01, -0.01, 0.02),
        build_arm("b", -0.1, -0.101, -0.102),
        build_arm("c", 0, 0, 0),
        build_arm("d", 0.02, 0.03, 0.04),
    ]
    assert get_verdicts(base, *others) == ["within noise", "lower", "identical", "perhaps higher"]
    assert get_verdicts(base, others[-1]) == ["higher"]


def test_single_seed_has_no_verdict_unless_arm_is_unseeded():
    assert get_verdicts(build_arm("a", 0), build_arm("b", 0.2)) == ["one seed cannot tell"]
    assert get_verdicts(build_arm("a", 0, 0, 0), build_arm("b", 0.2)) == ["one seed cannot tell"]
    assert (
        get_verdicts(build_arm("a", 0, seeded=False), build_arm("b", 0.2, seeded=False), build_arm("c", 0.2, 0.21, 0.2))
        == ["higher"] * 2
    )


def test_only_validation_scores_are_ranked():
    def compare_on_split(split):
        gains = {"a": (0, 0, 0), "b": (0.1, 0.1, 0.1), "c": (0.11, 0.09, 0.09)}
        return compare_arms("", [build_arm(name, *arm_gains, split=split) for name, arm_gains in gains.items()], "a")

    assert (compare_on_split("test").best, [arm.name for arm in compare_on_split("test").arms]) == (
        None,
        ["a", "b", "c"],
    )
    assert (compare_on_split("validation").best, [arm.name for arm in compare_on_split("validation").arms]) == (
        "b",
        ["b", "c", "a"],
    )
    assert "not significantly better than 'c'." in compare_on_split("validation").notes[0]


def test_ranking_controls_false_positive_rate():
    rng = np.random.default_rng(0)
    studies = ([build_arm(name, *rng.normal(0, 0.01, 3), split="validation") for name in "abcde"] for _ in range(100))
    assert sum(compare_arms("", arms, "a").notes[0].count("'") < 10 for arms in studies) <= 8


def test_seeds_are_paired_by_value():
    summary = compare_arms("", [build_arm("a", 0.5, 0.5, 0.1, 0.2), build_arm("b", 0.11, 0.21, first_seed=2)], "a")
    assert summary.arms[1].results[0].difference.mean == pytest.approx(0.01)
    assert "other seeds than the baseline" in " ".join(summary.notes)


def test_arms_with_different_episodes_are_not_paired():
    summary = compare_arms("", [build_arm("a", 0), build_arm("b", 0.1, episode_key="other")], "a")
    assert summary.arms[1].results[0].difference is None
    assert "not compared with it: b" in summary.notes[-1]


def test_arm_names_are_escaped_in_every_table_format():
    summary = compare_arms(
        "", [build_arm("=1+1", 0, 0), build_arm("a|<b>_c_ 5%\\&\nd", -0.1, -0.1), build_arm("broken")], "=1+1"
    )
    rows = list(csv.DictReader(io.StringIO(tables.render_csv(summary))))
    assert [row["arm"] for row in rows] == ["'=1+1", "a|<b>_c_ 5%\\&\nd", "broken"]
    assert (float(rows[1]["difference"]), rows[2]["verdict"]) == (pytest.approx(-0.1), "failed")
    assert r"| a\|\<b\>\_c\_ 5%\\\& d | " in tables.render_markdown(summary)
    assert r"a\textbar{}\textless{}b\textgreater{}\_c\_ 5\%\textbackslash{}\& d & " in tables.render_latex(summary)
    assert "'broken' failed: Out of memory." in tables.render_terminal(summary)
