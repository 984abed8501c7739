"""Finds the heading of an attribute table, and matches its cells to a run's attribute names."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from fslkit.base.errors import FslError, did_you_mean, format_list
from fslkit.data.names import find_missing_markers
from fslkit.data.tables.attribute_values import parse_number, parse_value
from fslkit.data.tables.rows import LABEL_HEADINGS, Rows, normalise_heading, report_skipped_lines

NAME_HEADINGS = ("name", *LABEL_HEADINGS, "species")
"""Headings of the column of class names, in order of precedence."""


def trim_row(row: list[str]) -> list[str]:
    filled = [column for column, cell in enumerate(row) if cell]
    return row[filled[0] : filled[-1] + 1] if filled else []


def is_data_row(row: list[str], count: int) -> bool:
    """True if values fill more than half of the row after its first cell, or at least `count` cells."""
    if ("x", "y") in pairwise(row[-count:]):  # a heading, in which y is not "yes"
        return False
    values = list(map(parse_value, trim_row(row)))
    return len(values) > 1 and (
        len(values) - 1 > 2 * values[1:].count(None) or len(values) - values.count(None) >= count
    )


def split_heading(path: Path, rows: Rows, count: int, names: Sequence[str]) -> tuple[list[str], Rows]:
    """Return the heading, which may be empty, and the rows below it."""
    first_line = next(line for line, row in rows.items() if is_data_row(row, count))
    preamble = {line: row for line, row in rows.items() if line < first_line}
    known = [line for line, row in preamble.items() if _is_known_heading(row, names)]
    candidates = known or [line for line, row in preamble.items() if _is_text_heading(row, count)]
    if not known and _is_numeric_heading(rows[first_line], count, names):
        candidates = [first_line]
    heading_line = max(candidates, default=0)
    # Without a heading, a row of several cells above the first good one is a faulty class, not a title.
    start_line = heading_line or next((line for line, row in preamble.items() if len(trim_row(row)) > 1), first_line)
    report_skipped_lines(path, (line for line in preamble if line < start_line), "a title")
    heading = rows.get(heading_line, [])
    data = {line: row for line, row in rows.items() if line >= start_line and row != heading}
    if not data:
        raise FslError(f"{path} has a heading and no rows. Add a row for each class.")
    return heading, data


def _is_known_heading(row: list[str], names: Sequence[str]) -> bool:
    has_name_heading = len(trim_row(row)) > 1 and any(normalise_heading(cell) in NAME_HEADINGS for cell in row)
    return has_name_heading or 2 * len(_build_keys(names).keys() & _build_keys(row).keys()) > len(names)


def _is_text_heading(row: list[str], count: int) -> bool:
    cells = list(filter(None, row))
    has_values = any(parse_value(cell) is not None for cell in cells if cell.lower() not in ("y", "n", "no"))
    return len(set(cells)) >= count and not has_values and not find_missing_markers(cells)


def _is_numeric_heading(row: list[str], count: int, names: Sequence[str]) -> bool:
    """True for a row such as `class,400,450,500` or `,0,1,2`."""
    if names and _build_keys(names).keys() <= _build_keys(row).keys():
        return True
    cells = trim_row(row)
    numbers = [number for number in map(parse_number, cells) if number is not None]
    if any(normalise_heading(cell) in NAME_HEADINGS for cell in cells):
        return len(numbers) < count or _is_monotonic(numbers) or _is_index_permutation(numbers)
    return len(cells) == len(numbers) == count and (_is_monotonic(numbers) or _is_index_permutation(numbers))


def _is_monotonic(numbers: Sequence[float]) -> bool:
    return all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))


def _is_index_permutation(numbers: Sequence[float]) -> bool:
    return any(sorted(numbers) == list(range(start, start + len(numbers))) for start in (0, 1))


def _is_progression(numbers: Sequence[float]) -> bool:
    return len(steps := {b - a for a, b in pairwise(numbers)}) == 1 and abs(steps.pop()) >= 1


def resembles_heading(first: Sequence[float], others: Sequence[Sequence[float]]) -> bool:
    """True if the values of the `first` row may number or measure the columns, as 1,2,3,4 or 400,450,500 do."""
    if len(first) < 2 or not others or not _is_monotonic(first):
        return False
    maximum = max(abs(value) for row in others for value in row)
    if sorted(first)[1 if len(first) > 2 else 0] > maximum and max(first) > 2 * maximum:
        return True
    min_length = 4 if abs(first[1] - first[0]) == 1 and max(first) < 10 else 3  # 1,2,3 is too common as data
    return len(first) >= min_length and _is_progression(first) and not all(map(_is_progression, others))


def _build_keys(cells: Sequence[str]) -> dict[str, list[int]]:
    """Index `cells` by their text without case and punctuation, which R and databases rewrite."""
    keys: dict[str, list[int]] = {}
    for column, cell in enumerate(cells):
        number = parse_number(cell)
        key = (re.sub(r"[\W_]", "", normalise_heading(cell)) or cell) if number is None else repr(number)
        keys.setdefault(key, []).append(column)
    return keys


def match_attribute_names(path: Path, heading: list[str], names: Sequence[str]) -> list[int]:
    """Return the column of each of `names`. Empty if `heading` only numbers its columns, or `names` is empty."""
    heading_keys, columns = _build_keys(heading), {}
    for key, indices in _build_keys(names).items():
        for index in indices:
            exact = [column for column, cell in enumerate(heading) if cell == names[index]]
            if len(matches := exact or heading_keys.get(key, []) * (len(indices) == 1)) > 1:
                raise FslError(f"{path} has {len(matches)} columns for the attribute '{names[index]}'. Keep one.")
            if matches:
                columns[index] = matches[0]
    if len(columns) == len(names):
        return [columns[index] for index in range(len(names))]
    if not columns and _is_index_permutation(parse_column_numbers(trim_row(heading)[-len(names) :]) or [-1]):
        return []
    missing = [name for index, name in enumerate(names) if index not in columns]
    unused = [cell for column, cell in enumerate(heading) if cell and column not in columns.values()]
    raise FslError(
        f"{path} has no column headed {format_list(map(repr, missing), 4)}, which the run was trained with. "
        "Use the run's attribute names, or remove the heading row if the columns are in the run's order. "
        f"{did_you_mean(missing[0], unused)}"
    )


def parse_column_numbers(cells: Sequence[str]) -> list[float]:
    """Return the numbers of headings that differ only in one, such as `a1,a2,a3`. Otherwise return none."""
    matches = [match for cell in cells if (match := re.fullmatch(r"(\D*)(\d{1,9})(\D*)", cell))]
    is_numbered = len(matches) == len(cells) and len({(match[1], match[3]) for match in matches}) == 1
    return [float(match[2]) for match in matches] if is_numbered else []


def check_column_order(path: Path, cells: Sequence[str]) -> None:
    """Raise if the headings of columns that are read by position number them in another order."""
    numbers = parse_column_numbers(cells)
    if numbers != sorted(numbers) and (_is_index_permutation(numbers) or not _is_monotonic(numbers)):
        raise FslError(
            f"{path} has numbered columns that are out of order: {format_list(cells)}. Sort them, or remove the "
            "heading row if this is the order that the run was trained with."
        )
