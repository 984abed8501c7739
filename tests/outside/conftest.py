"""Environments outside the checkout, with fslkit installed as users install it.

They use this environment's libraries through a .pth file, and download nothing.
"""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


class Environment:
    checkout = CHECKOUT

    def __init__(self, directory):
        venv.create(directory)
        self.directory = directory
        next(directory.glob("lib/*/site-packages")).joinpath("host_libraries.pth").write_text(
            sysconfig.get_path("purelib")
        )
        for tool in ("pip", "pytest"):
            (directory / "bin" / tool).write_text(f'#!/bin/sh\nexec "{directory}/bin/python" -m {tool} "$@"\n')
            (directory / "bin" / tool).chmod(0o755)

    def __call__(self, script, expected_status=0):
        """Run shell commands, and return their combined stdout and stderr."""
        pip_variables = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        env = (
            os.environ
            | pip_variables
            | {"PATH": f"{self.directory / 'bin'}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
        )
        process = subprocess.run(
            ["sh", "-ec", script], env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        assert process.returncode == expected_status, process.stdout
        return process.stdout

    def install_fslkit(self, source):
        self(f"pip install --no-deps --ignore-installed --no-compile '{source}'")
        return self


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """`build` creates the sdist, and then the wheel from that."""
    output_directory = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", output_directory, CHECKOUT], check=True)
    return next(output_directory.glob("*.whl"))


@pytest.fixture
def empty_environment(tmp_path):
    return Environment(tmp_path / "environment")


@pytest.fixture
def environment(empty_environment, wheel):
    return empty_environment.install_fslkit(wheel)
