"""Reads an attribute table: a class name and its attributes in each row."""

import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fslkit.base.errors import ErrorCollector, FslError, format_list
from fslkit.data.names import find_missing_markers, normalise_name
from fslkit.data.tables.attribute_columns import Columns, choose_columns
from fslkit.data.tables.attribute_headings import is_data_row, resembles_heading, split_heading, trim_row
from fslkit.data.tables.attribute_values import find_invalid_cells, parse_number, parse_value
from fslkit.data.tables.rows import Rows, get_cell, read_table

_MAX_ERRORS = 8
_SUMMARY_NAME = re.compile(
    r"((grand|sub|overall|column) ?)?(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|count|var(iance)?"
    r"|s ?d|se|sem|st(d|andard)? ?(dev(iation)?|err(or)?)?|summe|gesamt|mittelwert|moyenne|promedio|\d\d%)"
)
_STATISTICS = (np.sum, np.mean, np.median, np.min, np.max, np.std, partial(np.std, ddof=1))


class _ClassRow(NamedTuple):
    line: int
    name: str
    values: list[float]


def read_attributes(
    path: Path, count: int, names: Sequence[str] = (), ranges: Sequence[tuple[float, float]] = ()
) -> dict[str, list[float]]:
    """Return each class's `count` attributes, by its name.

    If the run's attribute `names` are given and the table has a heading, columns are matched by name. Otherwise they
    are read by position, and refused if their values fit the run's (minimum, maximum) `ranges` only in another order.
    """
    description = f"with a class name and {count} numbers in each row"
    table = read_table(path, partial(is_data_row, count=count), description)
    heading, rows = split_heading(path, table.rows, count, names)
    columns = choose_columns(path, heading, rows, count, names)
    classes = _parse_class_rows(path, rows, columns, count, table.separator)
    _check_no_summary_rows(path, classes)
    first, *others = classes
    if not heading and resembles_heading(first.values, [row.values for row in others]):
        raise FslError(
            f"{path}, line {first.line}: '{first.name}' may be a class, or a heading with numbers as column names. If "
            "it is a heading, write 'class' in its first cell. If it is a class, add a heading row above it."
        )
    _check_distinct_rows(path, classes)
    if ranges and columns.is_positional:
        column_names = [get_cell(heading, column) or f"column {column + 1}" for column in columns.attributes]
        _check_value_ranges(path, classes, column_names, ranges)
    return {row.name: row.values for row in classes}


def _parse_class_rows(path: Path, rows: Rows, columns: Columns, count: int, separator: str) -> list[_ClassRow]:
    cells = [[get_cell(row, column) for column in columns.attributes] for row in rows.values()]
    invalid_cells = find_invalid_cells(cells, separator)
    markers = find_missing_markers(get_cell(row, columns.name) for row in rows.values())
    classes, errors, lines = list[_ClassRow](), ErrorCollector(), dict[str, int]()
    for index, (line, row) in enumerate(rows.items()):
        name, location = unicodedata.normalize("NFC", get_cell(row, columns.name)), f"{path}, line {line}"
        has_overflow = columns.overflow is not None and parse_number(get_cell(row, columns.overflow)) is not None
        cell_count = len(trim_row(["name", *cells[index]])) - 1 + has_overflow
        invalid = [column for column in range(len(cells[index])) if (index, column) in invalid_cells]
        if name in markers or "\n" in name:
            errors.add(location, f"{name!r} is not a class name. Name the class, or remove the row.")
        elif cell_count != count:
            errors.add(location, f"'{name}' has {cell_count} attributes, and the run was trained with {count}.")
        elif invalid:
            error = invalid_cells[index, invalid[0]]
            texts = (repr(cells[index][column]) for column in invalid if invalid_cells[index, column] == error)
            errors.add(location, f"{format_list(texts, 3)} {error}.")
        elif lines.setdefault(normalise_name(name), line) != line:
            errors.add(location, f"'{name}' is on line {lines[normalise_name(name)]} too. Keep one.")
        else:
            classes.append(_ClassRow(line, name, [parse_value(cell) or 0.0 for cell in cells[index]]))
        if len(errors.found) == _MAX_ERRORS:
            break
    errors.raise_if_any()
    return classes


def _has_summary_name(row: _ClassRow) -> bool:
    return _SUMMARY_NAME.fullmatch(normalise_name(re.sub(r"\(.*\)|[.:]", "", row.name))) is not None


def _check_no_summary_rows(path: Path, classes: list[_ClassRow]) -> None:
    """A row named like a statistic is one if it is at the end, or has that value. A class `Max` elsewhere is kept."""
    summaries = list(takewhile(_has_summary_name, reversed(classes)))[::-1]
    candidates = list(filter(_has_summary_name, classes[: len(classes) - len(summaries)]))
    if candidates and len(others := [row.values for row in classes if not _has_summary_name(row)]) > 1:
        statistics = np.array([compute(others, axis=0) for compute in _STATISTICS])
        summaries[:0] = [
            row
            for row in candidates
            if np.isclose(statistics, row.values, rtol=0.01, atol=0.006).all(axis=1).any()
            or normalise_name(row.name).startswith("sub")
        ]
    if summaries:
        listing = format_list(f"line {row.line} ('{row.name}')" for row in summaries)
        raise FslError(f"{path}: {listing} looks like a summary row, not a class. Remove it, or rename the class.")


def _check_distinct_rows(path: Path, classes: list[_ClassRow]) -> None:
    groups: dict[bytes, list[_ClassRow]] = {}
    for row in classes:
        groups.setdefault(np.array(row.values, np.float32).tobytes(), []).append(row)
    if duplicates := [group for group in groups.values() if len(group) > 1]:
        listing = format_list(" and ".join(f"'{row.name}' (line {row.line})" for row in group) for group in duplicates)
        raise FslError(
            f"{path}: {listing} have the same attributes, so no image could distinguish them. Change an attribute of "
            "one, or merge the classes."
        )


def _check_value_ranges(
    path: Path, classes: list[_ClassRow], column_names: list[str], ranges: Sequence[tuple[float, float]]
) -> None:
    """Raise if some column is far outside its attribute's range, and none is under a permutation of the columns."""
    from scipy.optimize import linear_sum_assignment

    values, (low, high) = np.array([row.values for row in classes]), np.array(ranges).T
    span = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
    # [attribute, column], in units of `span`. New classes may exceed the training range, so up to 1 is tolerated.
    excess = np.maximum(low[:, None] - values.min(axis=0), values.max(axis=0) - high[:, None]) / span[:, None]
    is_outside = excess > 1
    if not is_outside.diagonal().any():
        return
    move_cost = (1 - np.eye(len(ranges))) / (len(ranges) + 1)  # prefers the fewest moves, and sums to less than 1
    attributes, columns = linear_sum_assignment(is_outside + move_cost)
    if not is_outside[attributes, columns].any():
        index = int(is_outside.diagonal().argmax())
        raise FslError(
            f"{path} has its columns in another order than the run's attributes: '{column_names[index]}' has values "
            f"from {values[:, index].min():g} to {values[:, index].max():g}, and attribute {index + 1} of the run "
            f"ranged from {low[index]:g} to {high[index]:g}. Put the columns in the run's order. One order that fits "
            f"the ranges is: {format_list((column_names[column] for column in columns), 20)}."
        )
