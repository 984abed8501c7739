import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fslkit import FslError
from fslkit.storage import ownership
from fslkit.storage.directories import VersionedDirectory

KILL_AT_RENAME = """
import os, sys
from pathlib import Path
from fslkit.storage import ownership

remaining, replace = int(sys.argv[1]), Path.replace

def replace_or_exit(source, target):
    global remaining
    if (remaining := remaining - 1) < 0:
        os._exit(9)
    return replace(source, target)

Path.replace = replace_or_exit
ownership.write_output_text(Path("out/a.csv"), "new", "--out")
"""


def write_output(path, text="first"):
    ownership.write_output_text(Path(path), text, "--out")
    return Path(path)


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_proof_survives_transfer_of_directory(transfer):
    write_output("out/a.csv")
    transfer("out", "other")
    assert write_output("other/a.csv", "second").read_text() == "second"


def test_modified_output_is_refused_even_with_same_size_and_mtime():
    status = (path := write_output("a.csv")).stat()
    path.write_text("fir5t")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(FslError, match=r"was modified after.*Move or delete it, or set --out"):
        write_output(path, "second")
    assert not ownership.remove_output_file(path)
    assert path.read_text() == "fir5t"


def test_file_without_proof_needs_callers_proof():
    (path := Path("a.csv")).write_text("older")
    with pytest.raises(FslError, match="no record that fslkit wrote it"):
        ownership.check_output_file(path, "--out")
    assert list_names(".") == ["a.csv"]
    ownership.write_output_text(path, "newer", "--out", lambda existing: existing.read_text() == "older")
    assert ownership.remove_output_file(path)
    assert list_names(".") == []


@pytest.mark.parametrize("content", ["", "first"])
def test_empty_or_identical_file_needs_no_proof(content):
    Path("a.csv").write_text(content)
    assert ownership.is_owned(write_output("a.csv"))


@pytest.mark.parametrize("exists_before", [False, True])
def test_edit_during_write_is_kept(exists_before):
    path = write_output("a.csv") if exists_before else Path("a.csv")

    def write_while_editing():
        with ownership.replace_output_file(path, "--out") as temporary_path:
            temporary_path.write_text("second")
            path.write_text("edited")

    with pytest.raises(FslError, match="would be overwritten"):
        write_while_editing()
    assert path.read_text() == "edited"


def test_concurrent_writer_is_refused():
    with ownership.replace_output_file(Path("a.csv"), "--out") as temporary_path, ThreadPoolExecutor() as pool:
        temporary_path.write_text("first")
        with pytest.raises(FslError, match="Another command is writing"):
            pool.submit(write_output, "a.csv", "second").result()
    assert Path("a.csv").read_text() == "first"


def test_output_of_overlapping_command_is_kept():
    ownership.check_output_file(Path("a.csv"), "--out")
    with ThreadPoolExecutor() as pool:
        pool.submit(write_output, "a.csv", "faster").result()
    with pytest.raises(FslError, match="Another command wrote"):
        write_output("a.csv", "slower")
    assert Path("a.csv").read_text() == "faster"
    assert write_output("a.csv", "rerun").read_text() == "rerun"


@pytest.mark.parametrize(("rename_count", "expected"), [(0, "first"), (1, "first"), (2, "new")])
def test_kill_at_any_rename_allows_rerun_and_leaves_no_temporary_file(rename_count, expected):
    path = write_output("out/a.csv")
    assert subprocess.run([sys.executable, "-c", KILL_AT_RENAME, str(rename_count)], check=False).returncode == 9
    assert path.read_text() == expected
    assert VersionedDirectory("out").list_entries() == [path]
    assert write_output(path, "rerun").read_text() == "rerun"
    assert list_names("out") == [".a.csv.fslkit-proof", "a.csv"]


@pytest.mark.parametrize("name", ["a.csv.partial", ".lock"])
def test_users_partial_and_lock_files_are_kept_and_listed(name):
    Path(name).write_text("notes")
    write_output("a.csv")
    assert Path(name).read_text() == "notes"
    assert sorted(VersionedDirectory(".").list_entries()) == sorted([Path(name), Path("a.csv")])


def test_symlink_is_written_through_and_kept():
    Path("link.csv").symlink_to("real/a.csv")
    write_output("link.csv")
    write_output("link.csv", "second")
    assert Path("link.csv").is_symlink()
    assert not ownership.remove_output_file(Path("link.csv"))
    assert Path("real/a.csv").read_text() == "second"
    Path("real/a.csv").write_text("edited")
    with pytest.raises(FslError, match="was modified"):
        write_output("link.csv")


def test_invalid_targets_are_refused():
    Path("directory").mkdir()
    Path("loop").symlink_to("loop")
    Path("file").write_text("notes")
    for name, message in [("directory", "regular file"), ("loop", "regular file"), ("file/a.csv", "not a directory")]:
        with pytest.raises(FslError, match=message):
            ownership.check_output_file(Path(name), "--out")


def test_mode_is_preserved_and_longest_name_is_written():
    (path := write_output("a" * 255)).chmod(0o600)
    assert write_output(path, "second").stat().st_mode & 0o777 == 0o600
