"""Exceptions for user errors, and helpers that format their messages."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_FIXES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space (see `fsl cache`)"),
    **dict.fromkeys(
        (errno.EROFS, errno.EACCES, errno.EPERM), "Get write access, or choose another folder (--out, FSL_CACHE_DIR)"
    ),
}


class FslError(Exception):
    """An error that the user can correct. The message names the cause and the fix."""


class CorruptFileError(FslError):
    """A file that fslkit wrote is truncated, modified or unparsable."""


class ErrorCollector:
    """Collects error messages, so that one `FslError` reports all of them."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, location: str, message: str) -> None:
        line = f"{location}: {message}" if location else message
        if line not in self.found:
            self.found.append(line)

    @contextmanager
    def at(self, location: str) -> Iterator[None]:
        """Record an `FslError` from the block under `location`, and suppress it."""
        try:
            yield
        except FslError as error:
            self.add(location, str(error))

    def raise_if_any(self) -> None:
        if len(self.found) == 1:
            raise FslError(self.found[0])
        if self.found:
            raise FslError("\n  - ".join([f"{len(self.found)} problems:", *self.found]))


@contextmanager
def translate_system_errors() -> Iterator[None]:
    """Convert `OSError` and out-of-memory errors to an `FslError` that names the fix."""
    try:
        yield
    except OSError as error:
        fix = _FIXES.get(error.errno or 0, "Correct the cause")
        raise FslError(f"{error}. {fix}, and run the same command again.") from error
    except (MemoryError, RuntimeError) as error:
        if _is_out_of_memory(error):
            advice = getattr(error, "__notes__", ["Lower backbone.size, or use a smaller backbone."])[0]
            raise FslError(f"Out of memory. {advice}") from error
        raise


@contextmanager
def add_memory_advice(advice: str) -> Iterator[None]:
    """Attach `advice` to an out-of-memory error from the context. The innermost advice is reported."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if _is_out_of_memory(error):
            error.add_note(advice)
        raise


def _is_out_of_memory(error: Exception) -> bool:
    match = re.search("out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED", str(error))
    return isinstance(error, MemoryError) or match is not None


def require_extra(name: str, *others: str) -> None:
    """Raise `FslError` unless the modules `name` and `others` are installed. `name` is also the pip extra."""
    if not all(map(find_spec, (name, *others))):
        raise FslError(f"This needs the {name} extra. Run: pip install 'fslkit[{name}]'")


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` items with commas, and append the number of remaining items."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `candidates` to `word`, or else lists them."""
    choices = sorted(candidates)
    by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := difflib.get_close_matches(word.lower(), by_lowercase, n=1):
        return f"Did you mean '{by_lowercase[matches[0]]}'?"
    return f"Choose from: {format_list(choices, 20)}." if choices else "There are none to choose from."
