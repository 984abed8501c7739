import json
import tomllib

import jsonschema
import pytest
from click.testing import CliRunner

import fslkit
from fslkit.cli import main
from helpers import fsl


@pytest.fixture(scope="module")
def validator():
    jsonschema.Draft7Validator.check_schema(schema := json.loads(fsl("schema").stdout))
    return jsonschema.Draft7Validator(schema)


def test_schema_accepts_shipped_and_resolved_recipes(validator):
    files = [path for pattern in ("*.toml", "parts/*.toml") for path in fslkit.recipes()[0].path.parent.glob(pattern)]
    assert [path.name for path in files if not validator.is_valid(tomllib.loads(path.read_text()))] == []
    assert validator.is_valid(fslkit.check("uflst_omniglot_fast", progress=False).to_table())


@pytest.mark.parametrize(
    "text",
    [
        "sed = 1",
        "train.episodes = 2.5",
        "train.learning_rate = 0",
        "loss.softmx = {}",
        "loss.s3.points = 'all'",
        "backbone = { name = 'conv4', model = 'resnet18' }",
        "evaluate.ways = [5, 'most']",
        "start_from.sampler.ways = 1",
    ],
)
def test_schema_rejects_invalid_recipes(validator, text):
    assert not validator.is_valid(tomllib.loads(text))


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("fsl new-", "plain,new-plugin"),
        ("fsl run quick", "plain,quickstart"),
        ("fsl run ./mi", "file,./mi"),
        ("fsl ablate uflst_rh", "plain,uflst_rho"),
        ("fsl plugins softm", "plain,softmax"),
    ],
)
def test_completion_suggests_commands_recipes_and_components(command_line, expected):
    env = {"_FSL_COMPLETE": "bash_complete", "COMP_WORDS": command_line, "COMP_CWORD": str(command_line.count(" "))}
    assert CliRunner().invoke(main, prog_name="fsl", env=env).stdout.split() == [expected]
    assert "_FSL_COMPLETE" in fsl("completion", "zsh").stdout


@pytest.mark.parametrize(("name", "expected"), [("../up", "cannot name"), ("9", "cannot name"), ("s3", "already has")])
def test_new_plugin_rejects_invalid_names(name, expected, tmp_path):
    assert expected in fsl("new-plugin", name, "--slot", "loss").stderr
    assert not list(tmp_path.iterdir())


def test_new_plugin_does_not_overwrite_a_directory():
    scaffold = fslkit.new_plugin("FSL_Plugin.Lambda", "loss")
    compile(scaffold.source.read_text(), scaffold.source, "exec")
    assert scaffold.source.as_posix() == "fsl-plugin-lambda/fsl_plugin_lambda/lambda_.py"
    assert "already exists" in fsl("new-plugin", "lambda", "--slot", "sampler").stderr
