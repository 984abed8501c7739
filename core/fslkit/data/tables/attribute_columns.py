"""Decides which columns of an attribute table hold the class names and the attributes."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from fslkit.base.errors import FslError, format_list
from fslkit.base.events import emit_notice
from fslkit.data.tables.attribute_headings import (
    NAME_HEADINGS,
    check_column_order,
    match_attribute_names,
    parse_column_numbers,
    trim_row,
)
from fslkit.data.tables.attribute_values import parse_value
from fslkit.data.tables.rows import Rows, get_cell, normalise_heading

_INDEX_HEADING = re.compile(r"unnamed:\d+(\.\d+)?|index|idx|id|classid|#|no\.?|nr\.?|row")


class Columns(NamedTuple):
    name: int
    attributes: list[int]
    """In the run's order. Their number differs from the run's if the table has too many or too few."""
    overflow: int | None
    """The column into which a stray separator would push a row's last value, if that would show."""
    is_positional: bool
    """Whether `attributes` are in the table's order, and were not matched by name."""


def choose_columns(path: Path, heading: list[str], rows: Rows, count: int, names: Sequence[str]) -> Columns:
    cells = {column: each for column, each in enumerate(zip_longest(*rows.values(), fillvalue="")) if any(each)}
    numeric = [column for column, each in cells.items() if 2 * _count_values(each) > len(each)]
    if len(trim_row(heading)) == count == len(cells) - 1 and get_cell(heading, min(cells)):
        heading = ["", *heading]  # R writes no heading cell above the row names
    matched = match_attribute_names(path, heading, names) if heading and names else []
    keys = {column: normalise_heading(get_cell(heading, column)) for column in cells if column not in matched}
    headed = [column for name in NAME_HEADINGS for column, key in keys.items() if key == name]
    if not keys:
        raise FslError(f"{path} has attributes but no class names. Add a first column with the name of each class.")
    text = [column for column in keys if column not in numeric]
    if not matched and len(numeric) > count and not any(all(cells[column]) for column in text):
        text = []  # the class names are numbers, and any text is a note
    indices = [
        column
        for column, key in keys.items()
        if _INDEX_HEADING.fullmatch(key)
        or (not key and column < min(headed or text, default=0) and (heading or _is_row_number(cells[column])))
    ]
    unindexed = [column for column in keys if column not in indices]
    if not (matched or headed or text) and len(unindexed) <= count:
        unindexed = indices  # the row numbers are the only class names
    complete = [column for column in text if all(cells[column])]
    name_column = (headed or complete or text or unindexed or indices)[0]
    attributes = matched or [column for column in numeric if column not in (name_column, *headed, *indices)]
    if len(attributes) != count and len(following := [column for column in cells if column > name_column]) == count:
        attributes = following  # some are mostly invalid, and each such cell is then named
    if heading and not matched and len(attributes) == count:
        _check_positional_heading(path, [get_cell(heading, column) for column in attributes])
    overflow = max(attributes, default=name_column) + 1
    return Columns(name_column, attributes, None if overflow in (name_column, *numeric) else overflow, not matched)


def _count_values(cells: Sequence[str]) -> int:
    return sum(parse_value(cell) is not None for cell in cells)


def _is_row_number(cells: Sequence[str]) -> bool:
    return any(list(cells) == list(map(str, range(start, start + len(cells)))) for start in (0, 1))


def _check_positional_heading(path: Path, cells: list[str]) -> None:
    check_column_order(path, cells)
    if not parse_column_numbers(cells):
        emit_notice(
            f"The run has no attribute names, so the columns of {path} are read by position: {format_list(cells, 4)}."
        )
