"""Extracts archives into the cache, so that a data set can be a directory or its downloaded archives."""

import tarfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from fslkit.base.errors import FslError
from fslkit.base.events import track_progress
from fslkit.data.listing import list_subdirectories
from fslkit.storage.cache.entries import check_disk_space, ensure_cache_entry, lock_cache_entry
from fslkit.storage.content_digests import compute_file_digests
from fslkit.storage.files import remove_path, replace_atomically

_ARCHIVE_SUFFIXES = (".zip", ".tgz", ".tar.gz", ".tar")
_SEARCH_DEPTH = 3
_UTF8_FLAG = 0x800


def unpack(path: Path) -> Path:
    """Return `path` if it is a directory, or else the cached directory that holds the zip or tar archive's content."""
    if path.is_dir():
        return path
    if not path.exists():
        raise FslError(f"{path} does not exist. Specify a directory or an archive.")
    with lock_cache_entry("archives", compute_file_digests([path])) as directory:
        ensure_cache_entry(directory, directory.with_suffix(".seal"), lambda: _replace_extracted_files(path, directory))
    return directory


def _replace_extracted_files(archive: Path, directory: Path) -> None:
    remove_path(directory)
    with replace_atomically(directory) as temporary_path:
        temporary_path.mkdir()
        _extract_archive(archive, temporary_path)


def _extract_archive(archive: Path, directory: Path) -> None:
    """Both readers keep members inside `directory`: zipfile strips `..`, and tar's data filter refuses it."""
    task = f"Unpacking {archive.name}"
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zip_file:
                check_disk_space(directory, sum(each.file_size for each in zip_file.infolist()))
                for member in zip_file.infolist():
                    with suppress(UnicodeError):  # macOS writes UTF-8 names without the UTF-8 flag
                        member.filename = member.filename.encode("cp437").decode()
                zip_file.extractall(directory, track_progress(zip_file.infolist(), task, len(zip_file.infolist())))
        else:
            with tarfile.open(archive) as tar_file:
                tar_file.extractall(directory, filter="data")
    except tarfile.FilterError as error:
        raise FslError(f"{archive} is unsafe to unpack: {error}. Get a clean copy.") from error
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise FslError(
            f"{archive} is not a complete, unencrypted zip or tar archive. Download it again, or use a directory."
        ) from error


def list_undecoded_names(archive: Path) -> set[str]:
    """Return the path components of a zip archive that are in an undeclared code page, as `unpack` spells them."""
    if not zipfile.is_zipfile(archive):
        return set()
    with zipfile.ZipFile(archive) as zip_file:
        names = {each.orig_filename for each in zip_file.infolist() if not each.flag_bits & _UTF8_FLAG}
    undecoded = (name for name in names if "\N{REPLACEMENT CHARACTER}" in name.encode("cp437").decode(errors="replace"))
    return {component for name in undecoded for component in name.split("/") if not component.isascii()}


def find_dataset_path(root: Path, *names: str) -> Path:
    """Find the file or directory with one of `names`: at `root`, up to 3 levels below it, or in an archive.

    An archive matches if its name is one of `names` with an archive suffix.
    """
    directories = [unpack(root)]
    if root.is_dir() and root.name in names:
        return root
    for _ in range(_SEARCH_DEPTH):
        for directory in directories:
            for name in names:
                if (directory / name).exists():
                    return directory / name
                for suffix in _ARCHIVE_SUFFIXES:
                    if (directory / (name + suffix)).is_file():
                        extracted = unpack(directory / (name + suffix))
                        return extracted / name if (extracted / name).exists() else extracted
        directories = [child for directory in directories for child in list_subdirectories(directory)]
    raise FslError(f"found no '{names[0]}' in {root}. Specify the directory or archive that contains it.")
