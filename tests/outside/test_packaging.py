import json
import zipfile
from importlib import metadata

import pytest


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_quickstart_runs_when_installed(empty_environment, wheel, source):
    if source == "git" and not (empty_environment.checkout / ".git").exists():
        pytest.skip("needs a git checkout")
    environment = empty_environment.install_fslkit(
        wheel if source == "wheel" else f"git+{empty_environment.checkout.as_uri()}"
    )
    assert json.loads(environment("fsl run quickstart --json --quiet"))["results"][0]["accuracy"] > 0.75
    assert all(
        each["path"].startswith(str(environment.directory)) for each in json.loads(environment("fsl recipes --json"))
    )
    assert environment("python -m fslkit --version").split()[-1] == metadata.version("fslkit")


def test_wheel_contains_type_stubs(wheel):
    assert {"fslkit/py.typed", "fslkit/__init__.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
