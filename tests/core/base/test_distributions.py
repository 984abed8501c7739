"""Plugin discovery with malformed metadata, remains of failed upgrades, and entry points that name no plugin."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

import fslkit
from fslkit.base.distributions import get_version
from fslkit.registry.lookup import Registry
from helpers import fsl, refusal

MODULE = """
import fslkit

class Norm(fslkit.Loss):
    def forward(self, step):
        return step.embeddings.square().mean()

@fslkit.hookimpl
def fsl_loss():
    return [fslkit.Entry("norm", "", Norm)]

class InstanceHooks:
    @fslkit.hookimpl
    def fsl_event(self, event):
        pass

class StaticHooks:
    fsl_loss = staticmethod(fsl_loss)

NO_HOOKS = object()
"""
BUILTIN_ENTRY_POINTS = b"[fslkit]\nbuiltin = fslkit_plugins\n"


@pytest.fixture
def write_distribution(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()
    (site / "sample_plugin.py").write_text(MODULE)
    monkeypatch.setenv("PYTHONPATH", str(site), os.pathsep)

    def write_distribution(directory_name, metadata_bytes=None, entry_points_bytes=None):
        (directory := site / directory_name).mkdir()
        for name, content in {"METADATA": metadata_bytes, "entry_points.txt": entry_points_bytes}.items():
            if content is not None:
                (directory / name).write_bytes(content)
        monkeypatch.syspath_prepend(site)
        return directory

    yield write_distribution
    sys.modules.pop("sample_plugin", None)


@pytest.mark.parametrize(
    "files",
    [
        ("~slkit-0.1.0.dist-info", b"Name: fslkit\nVersion: 0.1.0\n", BUILTIN_ENTRY_POINTS),
        ("~-lkit-0.1.0.dist-info", b"Name: fslkit\nVersion: 0.1.0\n", BUILTIN_ENTRY_POINTS),
        ("Copy of fslkit-0.1.0.dist-info", b"Name: fslkit\nVersion: 0.1.0\n", BUILTIN_ENTRY_POINTS),
        ("fslkit-0.1.0.dist-info",),
        ("other-1.0.dist-info", b"Name: caf\xe9\n", b"[console_scripts]\nother = other:main\n"),
    ],
)
def test_stale_directory_changes_nothing(write_distribution, files):
    expected_listings, expected_version = Registry.discover().listings, metadata.version("fslkit")
    write_distribution(*files)
    registry = Registry.discover()
    assert (registry.listings, registry.faults, registry.list_conflicts()) == (expected_listings, [], [])
    assert get_version("fslkit") == expected_version
    assert expected_version in fsl("--version").stdout


@pytest.mark.parametrize(
    "files",
    [
        ("other-1.0.dist-info", b"Name: other\nVersion: 1.0\n", b"[console_scripts]\nno equals sign\n"),
        ("other-1.0.dist-info", b"Name: other\nVersion: 1.0\n", b"\xff\xfe[\x00"),
        ("sample-1.0.dist-info", None, b"[fslkit]\nsample = sample_plugin\n"),
        ("sample-1.0.dist-info", b"Name: caf\xe9\n", b"[fslkit]\nsample = sample_plugin\n"),
        ("~ample-1.0.dist-info", b"Name: sample\nVersion: 1.0\n", b"[fslkit]\nsample = sample_plugin\n"),
    ],
)
def test_unusable_directory_is_named_and_other_plugins_work(write_distribution, tiny, files):
    directory = write_distribution(*files)
    [fault] = fslkit.plugins().faults
    assert str(directory) in fault
    assert fslkit.check(tiny, progress=False).classifier.name == "prototype"


@pytest.mark.parametrize("arguments", [["-m", "fslkit", "plugins", "s3"], ["-c", "import fslkit; fslkit.run"]])
def test_entry_points_that_break_torch_are_named(write_distribution, arguments):
    directory = write_distribution("other-1.0.dist-info", b"Name: other\nVersion: 1.0\n", b"[scripts]\nmalformed\n")
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert f"Error: The file entry_points.txt in {directory}" in process.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("fsl_loss", "is the function fsl_loss"),
        ("Norm", "is the class Norm"),
        ("InstanceHooks", "need an instance"),
        ("NO_HOOKS", "has no hooks"),
    ],
)
def test_entry_point_without_callable_hooks_is_refused(write_distribution, tiny, attribute, expected):
    entry_points = f"[fslkit]\nnorm = sample_plugin:{attribute}\n".encode()
    write_distribution("sample-1.0.dist-info", b"Name: sample\nVersion: 1.0\n", entry_points)
    result = fsl("plugins", "--check")
    assert (result.exit_code, expected in result.stderr) == (1, True)
    assert expected in refusal(tiny, "loss=norm")


def test_class_with_static_hooks_works_and_loads_once(write_distribution, tiny):
    entry_points = b"[fslkit]\na = sample_plugin:StaticHooks\nb = sample_plugin:StaticHooks\n"
    write_distribution("sample-1.0.dist-info", b"Name: sample\nVersion: 1.0\n", entry_points)
    assert fslkit.check(tiny, ["loss=norm"], progress=False).loss[0].listing.origin == "sample"


def test_function_given_to_using_is_refused():
    @fslkit.hookimpl
    def fsl_event(event):
        pass

    with fslkit.using(fsl_event), pytest.raises(fslkit.FslError, match="is the function fsl_event"):
        fslkit.plugins()
