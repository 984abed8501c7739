import os
import signal
from pathlib import Path

import pytest
import torch

import fslkit
from fslkit.registry.lookup import Registry
from helpers import TINY_RECIPE, get_test_data_directory, write_classes
from toy_plugin import ToyPlugin

# The hub client passes this timeout to epoll in milliseconds, which overflows above about 24 days.
if float(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > (MAX_HUB_TIMEOUT := 2_000_000):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(MAX_HUB_TIMEOUT)


@pytest.fixture(scope="session", autouse=True)
def _restore_sigint_handler():
    """A shell starts background jobs with SIGINT ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    fslkit.keep_freed_memory()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    return get_test_data_directory()


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """20 classes of 8 small images, too noisy for a perfect score. Tests must not change them."""
    return write_classes(tmp_path_factory.mktemp("photos"), classes=20, each=8, noise=95)


@pytest.fixture
def tiny(tmp_path, photos):
    """A recipe that trains in a fraction of a second."""
    path = tmp_path / "tiny.toml"
    path.write_text(TINY_RECIPE.format(root=photos.as_posix()))
    return path


@pytest.fixture
def toys(monkeypatch):
    """Installs the components of toy_plugin."""
    registry = Registry.discover()
    registry.add(ToyPlugin(), "toys", "1.0")
    monkeypatch.setattr(Registry, "discover", lambda: registry)
    return registry


@pytest.fixture
def installed_toys(tmp_path, monkeypatch):
    """The same through an entry point, which other processes find too."""
    info = tmp_path / "site" / "toys-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: toys\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fslkit]\ntoys = toy_plugin:PLUGIN\n")
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(info.parent), str(Path(__file__).parent)]), os.pathsep)


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def no_pages(monkeypatch):
    """Studies skip their report, which is most of a tiny one's time."""
    monkeypatch.setattr("fslkit.api.studies.write_report", lambda *_: None)
