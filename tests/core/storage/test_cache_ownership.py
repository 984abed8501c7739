import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pooch
import pytest

import fslkit
from fslkit.storage.cache.arrays import load_cached_array
from fslkit.storage.cache.entries import ensure_cache_entry
from fslkit.storage.cache.management import KINDS
from helpers import capture_notices, run

CONTENT = b"archive content"
DOWNLOAD = fslkit.Download("mock", "data.zip", f"md5:{hashlib.md5(CONTENT).hexdigest()}")
MD5_NAME = hashlib.md5(b"a user's file").hexdigest()
START_RUN = ["start_from.loss=softmax", "start_from.sampler.queries=2", "start_from.train.episodes=2"]

READ_ONLY_SCRIPT = """
import sys
import fslkit

recipe, photos = sys.argv[1:]
trained = fslkit.run(recipe, ["backbone.frozen=true", "loss=none"], out="second", device="cpu")
model = fslkit.fit(photos, run=trained, device="cpu")
assert len(model.predict(photos)) == 160
assert fslkit.unpack(fslkit.Download("mock", "data.zip", "{checksum}").fetch().parent).is_dir()
assert any(usage.size for usage in fslkit.cache_usage())
try:
    fslkit.clear_cache()
except fslkit.FslError as error:
    print(error)
"""


@pytest.fixture(autouse=True)
def _mock_downloader(monkeypatch):
    monkeypatch.setattr(pooch, "HTTPDownloader", lambda **_: lambda _url, path, _pooch: Path(path).write_bytes(CONTENT))


def read_files(directory):
    """Every file except the cache's one permanent, empty lock file."""
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != ".cache.fslkit-lock")
    return {path: path.read_bytes() for path in files}


def populate_cache(recipe):
    run(recipe, *START_RUN, "backbone.frozen=false", out="trained")
    run(recipe, "backbone.frozen=true", "loss=none", out="frozen")
    load_cached_array("digests", "key", (2,), np.int64, lambda _: [1, 2])
    with zipfile.ZipFile("images.zip", "w") as archive:
        archive.writestr("a.txt", "a")
    fslkit.unpack(Path("images.zip").absolute())


def write_user_files(cache):
    names = [MD5_NAME, f"{MD5_NAME}.jpg", f"{MD5_NAME}.seal", f"{MD5_NAME}.lock", f"{MD5_NAME[::-1]}/run.json"]
    names += ["notes", "notes.seal", "wax.seal", "data.zip", "data.zip.seal", "data.zip.partial"]
    for path in [cache / "users.lock", *(cache / kind / name for kind in (*KINDS, "users") for name in names)]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("[1, 2]")
    shutil.copytree(Path(__file__).parents[2] / "stored" / "run_1", cache / "runs" / ("0" * 32))
    return read_files(cache)


def test_clear_removes_every_entry_and_no_user_file(tiny, empty_cache):
    expected = write_user_files(empty_cache)
    assert not any(usage.entries or usage.size for usage in fslkit.cache_usage())
    populate_cache(tiny)
    assert DOWNLOAD.fetch().read_bytes() == CONTENT
    fslkit.clear_cache()
    assert read_files(empty_cache) == expected


def test_clear_removes_unclaimed_entries_that_prove_themselves(tiny, empty_cache):
    populate_cache(tiny)
    fslkit.clear_cache("signatures")
    for claim in list(empty_cache.glob("*/.*.fslkit-claim")):  # leaves the layout of 0.2.0
        claim.unlink()
    for lock in list(empty_cache.glob("features/*.lock")):
        if not lock.with_suffix("").exists():  # 0.2.0 had no lock without an entry
            lock.unlink()
    (download := empty_cache / "downloads" / "data.zip").parent.mkdir()
    ensure_cache_entry(download, Path(f"{download}.seal"), lambda: download.write_bytes(CONTENT), DOWNLOAD.checksum)
    assert DOWNLOAD.fetch() == download
    assert {usage.kind for usage in fslkit.clear_cache() if usage.entries} == set(KINDS) - {"signatures"}
    assert read_files(empty_cache) == {}


def test_users_copy_of_download_is_used_and_kept(empty_cache):
    (path := empty_cache / "downloads" / "data.zip").parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    assert DOWNLOAD.path == DOWNLOAD.fetch() == path
    fslkit.clear_cache()
    assert read_files(empty_cache) == {path: CONTENT}


def test_unusable_cache_directory_gives_result_and_one_notice(empty_cache):
    empty_cache.write_text("a file")

    def create_arrays():
        return [load_cached_array("pixels", key, (2,), np.uint8, lambda _: [1, 2]).tolist() for key in "ab"]

    arrays, notices = capture_notices(create_arrays)
    assert (arrays, notices.count("Set FSL_CACHE_DIR"), empty_cache.read_text()) == ([[1, 2]] * 2, 1, "a file")


def test_commands_work_with_read_only_cache(tiny, photos, empty_cache, tmp_path):
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)
    if unprivileged and not shutil.which("setpriv"):
        pytest.skip("needs setpriv to drop root's file privileges")
    expected = run(tiny, "backbone.frozen=true", "loss=none", out="first").results
    DOWNLOAD.fetch()
    files = read_files(empty_cache)
    for path in [empty_cache, *empty_cache.rglob("*")]:
        path.chmod(0o555)
    (temporary := tmp_path / "temporary").mkdir()
    command = [*unprivileged, sys.executable, "-c", READ_ONLY_SCRIPT.format(checksum=DOWNLOAD.checksum), tiny, photos]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(temporary)})
    assert process.returncode == 0, process.stderr
    assert "FSL_CACHE_DIR" in process.stdout
    assert fslkit.Run("second").results == expected
    assert (read_files(empty_cache), list(temporary.glob("fslkit-*"))) == (files, [])


def test_new_plugin_keeps_users_partial_directory():
    (notes := Path("fsl-plugin-xyz.partial/notes.txt")).parent.mkdir()
    notes.write_text("notes")
    fslkit.new_plugin("xyz", "loss")
    assert sorted(path.name for path in Path().iterdir()) == ["fsl-plugin-xyz", "fsl-plugin-xyz.partial"]
    assert notes.read_text() == "notes"
