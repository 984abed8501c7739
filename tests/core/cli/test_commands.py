import json
import tomllib
from pathlib import Path

import pytest

import fslkit
from helpers import fsl


def test_run_then_evaluate(tiny):
    first = fsl("run", tiny, "--set", "evaluate.before=true", "--out", "out")
    assert first.exit_code == 0
    assert "before (%)" in first.stdout
    repeated = fsl("run", tiny, "--set", "evaluate.before=true", "--out", "out", "--json")
    assert "Reusing" in repeated.stderr
    results = json.loads(repeated.stdout)["results"]
    assert json.loads(fsl("evaluate", "out", "--json").stdout) == {"format": fslkit.Run.FORMAT, "results": results}
    assert f"{100 * results[0]['accuracy']:.2f} ± {100 * results[0]['ci95']:.2f}" in fsl("evaluate", "out").stdout


def test_check_prints_the_resolved_recipe(tiny):
    table = tomllib.loads(fsl("check", tiny, "--set", "sampler.ways=3").stdout)
    assert (table["sampler"]["ways"], table["classifier"]["name"]) == (3, "prototype")
    assert json.loads(fsl("check", tiny, "--set", "sampler.ways=3", "--json").stdout) == table


def test_plugins_and_recipes_are_listed():
    assert "attention_cnn" in fsl("plugins").stdout
    assert "gamma = 0.01" in fsl("plugins", "s3").stdout
    assert json.loads(fsl("plugins", "s3", "--json").stdout)["components"][0]["options"][0]["name"] == "weight"
    assert "quickstart" in fsl("recipes").stdout
    assert all(recipe["summary"] for recipe in json.loads(fsl("recipes", "--json").stdout))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "quikstart"], "Did you mean 'quickstart'?"),
        (["run", "quickstart", "--set", "seed"], "is not KEY=VALUE"),
        (["evaluate", "missing"], "is not a run"),
        (["plugins", "conv"], "Did you mean 'conv4'?"),
    ],
)
def test_user_error_exits_non_zero_with_a_message(arguments, expected):
    result = fsl(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert expected in result.stderr


def test_ablate_then_report(tiny, toys):
    arguments = ["ablate", tiny, "--vary", "loss=softmax,nan,nca", "--seeds", "2", "--out", "study"]
    assert fsl(*arguments, "--dry-run").stdout.split() == ["loss=softmax", "loss=nan", "loss=nca"]
    assert not Path("study").exists()
    result = fsl(*arguments)
    assert (result.exit_code, "1 of the arms failed" in result.stderr) == (1, True)
    assert "'loss=nan' failed: seed 0" in result.stdout
    assert {path.name for path in Path("study").glob("[sr]*.*")} == {
        *("study.json", "study.csv", "study.md", "study.tex", "report.html")
    }
    repeated = fsl("ablate", tiny, "--vary", "loss=nca", "--one-at-a-time", "--seeds", "2", "--out", "study", "--json")
    assert (repeated.exit_code, "Runs to do: 0" in repeated.stderr) == (0, True)
    assert json.loads(repeated.stdout)["arms"][1]["results"][0]["difference"]["verdict"] in result.stdout
    assert Path(fsl("report", "study").stdout.strip()) == Path("study", "report.html")
