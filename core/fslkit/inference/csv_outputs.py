"""The CSV files of predictions and of clusters."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fslkit.base.errors import FslError
from fslkit.base.streams import get_result_stream
from fslkit.base.text_tables import format_csv
from fslkit.inference.model import Prediction
from fslkit.storage.files import encode_text
from fslkit.storage.ownership import check_output_file, replace_output_file


def check_csv_target(path: Path | None, header: Sequence[str]) -> None:
    """Only an unmodified earlier output of the same command is overwritten."""
    if path is None:
        return
    check_output_file(path, "--out")
    if path.exists():
        expected_prefix = ",".join(header[:4]).encode()
        with path.open("rb") as file:
            if file.read(len(expected_prefix)) not in (b"", expected_prefix):
                raise FslError(f"{path} is the output of another command. Delete it, or set --out to another path.")


@contextmanager
def open_csv_writer(path: Path | None, header: Sequence[str]) -> Iterator[Callable[[Sequence[object]], object]]:
    """Yields a function that writes one row, to stdout if there is no path. The bytes are the same either way."""
    with _open_output(path) as write_bytes:

        def write_row(row: Sequence[object]) -> object:
            return write_bytes(encode_text(format_csv([row])))

        write_row(header)
        yield write_row


@contextmanager
def _open_output(path: Path | None) -> Iterator[Callable[[bytes], object]]:
    if path is None:
        get_result_stream().flush()
        yield _write_stdout
        get_result_stream().flush()
    else:
        with replace_output_file(path, "--out") as scratch, scratch.open("wb") as file:
            yield file.write


def _write_stdout(content: bytes) -> None:
    """A file or pipe gets the bytes: on Windows, the text layer translates newlines and encodes in a code page."""
    buffer = getattr(get_result_stream(), "buffer", None)
    if buffer is None or buffer.isatty():  # a notebook, `io.StringIO` or a terminal
        get_result_stream().write(content.decode())
    else:
        buffer.write(content)


def build_prediction_header(top: int) -> list[str]:
    ranks = (f"{name}_{rank}" for rank in range(1, top + 1) for name in ("label", "probability"))
    return ["path", "label", "probability", "familiarity", "nearest", *ranks, "error"]


def build_prediction_row(prediction: Prediction, top: int) -> list[object]:
    ranks: list[object] = [cell for pair in prediction.top for cell in pair] or [None] * (2 * top)
    best = prediction.label, prediction.probability, prediction.familiarity, prediction.nearest
    row = [prediction.path, *best, *ranks, prediction.error]
    return [round(cell, 4) if isinstance(cell, float) else cell for cell in row]
