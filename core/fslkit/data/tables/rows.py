"""Splits a CSV file into rows of cells, whatever its separator."""

import csv
import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from fslkit.base.errors import FslError, format_list
from fslkit.base.events import emit_notice
from fslkit.base.text_tables import FORMULA_STARTS
from fslkit.data.names import normalise_name

Rows = dict[int, list[str]]
"""The cells of each non-empty row, by the number of the line on which it starts."""

LABEL_HEADINGS = ("label", "labels", "class", "classname", "category")
_SEPARATORS = "\t;|,"
_MAX_BYTES = 500_000_000


class Table(NamedTuple):
    rows: Rows
    separator: str


def read_table(path: Path, is_data_row: Callable[[list[str]], bool], description: str) -> Table:
    """Read `path` with the separator that gives most data rows. `description` describes such a row in messages."""
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise FslError(f"{path} is not a file of at most {_MAX_BYTES // 10**6} MB. Use a CSV file, {description}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FslError(f"{path} is not CSV text in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from error
    tables = [Table(_parse_rows(path, text, separator), separator) for separator in _SEPARATORS]
    enclosed = {table.separator: _find_enclosed_rows(table, is_data_row) for table in tables}
    row_counts = {
        separator: sum(map(is_data_row, rows.values())) + len(enclosed[separator]) for rows, separator in tables
    }
    table = max(tables, key=lambda each: row_counts[each.separator])
    if not row_counts[table.separator]:
        raise FslError(f"{path} has no usable row. It should be a CSV file, {description}.")
    if lines := enclosed[table.separator]:
        raise FslError(
            f"{path}: line {lines[0]} opens a quotation mark that it does not close, which would make the following "
            "rows part of one cell. Close or remove it."
        )
    return table


def _parse_rows(path: Path, text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line = {}, 1
    try:
        for row in reader:
            if any(cells := list(map(_clean_cell, row))):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FslError(
            f"{path}: cannot parse line {line} ({error}). Close any quotation mark that it opens, and save the file "
            "as 'CSV UTF-8'."
        ) from error
    return rows


def _clean_cell(text: str) -> str:
    """Strip whitespace, and the apostrophe that guards text from being run as a formula."""
    text = text.strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


def _find_enclosed_rows(table: Table, is_data_row: Callable[[list[str]], bool]) -> list[int]:
    """Return the line of the enclosing row for each data row that lies inside a quoted cell."""
    return [
        line
        for line, row in table.rows.items()
        for cell in row
        if "\n" in cell
        for text in cell.split("\n")[1:]
        if is_data_row([part.strip(' "') for part in text.split(table.separator)])
    ]


def get_cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def normalise_heading(cell: str) -> str:
    return normalise_name(cell).replace(" ", "")


def report_skipped_lines(path: Path, lines: Iterable[int], reason: str) -> None:
    if numbers := list(lines):
        emit_notice(f"{path}: skipping line{'s' * (len(numbers) > 1)} {format_list(numbers)} ({reason}).")
