"""Reads a label file: an image path and a label in each row."""

import re
from collections.abc import Iterable
from pathlib import Path

from fslkit.base.errors import FslError, format_list
from fslkit.data.labels import REJECTED_LABEL
from fslkit.data.listing import IMAGE_SUFFIXES
from fslkit.data.names import find_missing_markers, unify_spellings
from fslkit.data.tables.image_paths import find_file, find_foreign_root, is_image_name
from fslkit.data.tables.rows import LABEL_HEADINGS, Rows, get_cell, normalise_heading, read_table, report_skipped_lines

_PATH_HEADINGS = ("path", "filepath", "imagepath", "file", "filename", "image")
_KNOWN_HEADINGS = frozenset({*_PATH_HEADINGS, *LABEL_HEADINGS, "name"})


def read_labelled_paths(path: Path) -> list[tuple[Path, str]]:
    """Return the file and label of each row. Every row is used, or its line is named."""
    rows = read_table(path, _is_data_row, "with rows such as photos/robin.jpg,robin").rows
    heading, rows = _split_heading(path, rows)
    path_column, label_column = _choose_columns(path, heading, rows)
    rejected = _find_rejected_lines(heading, rows, label_column)
    report_skipped_lines(path, rejected, f"rejected by fsl predict: '{REJECTED_LABEL}' is not a class")
    rows = {line: row for line, row in rows.items() if line not in rejected}
    foreign_root = find_foreign_root([get_cell(row, path_column) for row in rows.values()], path.parent)
    markers = find_missing_markers(get_cell(row, label_column) for row in rows.values())
    files, labels, errors = [], [], []
    for line, row in rows.items():
        name, label = get_cell(row, path_column), get_cell(row, label_column)
        if heading and any(row[len(heading) :]):
            errors.append(f"line {line} has more cells than the heading (quote a label that holds the separator)")
        elif not (name and label):
            errors.append(f"line {line} has no {'label' if name else 'path'}")
        elif label in markers:
            errors.append(f"line {line} has no label ('{label}' marks a missing value; if it is a class, rename it)")
        elif "\n" in label:
            errors.append(f"line {line} has a line break in its label (is a quotation mark left open?)")
        elif re.search(r"[\x00-\x08\x0b-\x1f]", label):
            errors.append(f"line {line} has a control character in its label {label!r}")
        elif (file := find_file(name, path.parent, foreign_root)) is None:
            errors.append(f"line {line} names {name}, which is not there")
        else:
            files.append(file)
            labels.append(label)
    if errors:
        raise FslError(
            f"{path}: {format_list(errors)}. Correct or remove those rows. Paths are relative to the CSV file."
        )
    return list(zip(files, unify_spellings(labels, str(path)), strict=True))


def _is_data_row(row: list[str]) -> bool:
    return len(row) > 1 and any(map(is_image_name, row))


def _split_heading(path: Path, rows: Rows) -> tuple[list[str], Rows]:
    """Return the normalised heading, which may be empty, and the rows below it."""
    first_line = next(line for line, row in rows.items() if _is_data_row(row))
    preamble = {line: row for line, row in rows.items() if line < first_line}
    path_column = next(column for column, cell in enumerate(rows[first_line]) if is_image_name(cell))
    with_file = {line for line, row in preamble.items() if _has_file_name(path, row, path_column)}
    known = [
        line
        for line, row in preamble.items()
        if (line not in with_file and _KNOWN_HEADINGS & set(map(normalise_heading, row)))
        or row == list(map(str, range(max(2, len(row)))))  # the column names that pandas writes by default
    ]
    # A faulty row above the first good one is still data, or it would be lost as a title or a heading.
    below_known = (line for line in preamble if line > max(known, default=0))
    faulty = (line for line in below_known if line in with_file or _shares_label(rows[line], rows))
    start_line = next(faulty, first_line)
    candidates = [line for line, row in preamble.items() if line < start_line and sum(map(bool, row)) > 1]
    heading_line = max([line for line in candidates if line in known] or candidates, default=0)
    skipped = [line for line in preamble if line < (heading_line or start_line) or line == heading_line]
    report_skipped_lines(path, (line for line in skipped if line not in known), "a title or heading")
    heading = rows.get(heading_line, [])
    data = {line: row for line, row in rows.items() if line > max(skipped, default=0) and row != heading}
    return list(map(normalise_heading, heading)), data


def _has_file_name(path: Path, row: list[str], path_column: int) -> bool:
    """True if the row's path cell is an image's name, with or without its suffix, or has the form of one."""
    if not (name := get_cell(row, path_column)) or normalise_heading(name) in _KNOWN_HEADINGS:
        return False
    if sum(map(bool, row)) > 1 and " " not in name and re.search(r"\d\d|\S[/\\]\S|\.[a-z]\w{1,3}$", name, re.I):
        return True
    return is_image_name(name) or any(find_file(name + suffix, path.parent, None) for suffix in IMAGE_SUFFIXES)


def _shares_label(row: list[str], rows: Rows) -> bool:
    if sum(map(bool, row)) < 2:
        return False
    return any(
        cell and cell == get_cell(other, column) and _is_data_row(other)
        for other in rows.values()
        for column, cell in enumerate(row)
    )


def _choose_columns(path: Path, heading: list[str], rows: Rows) -> tuple[int, int]:
    """Return the indices of the path column and the label column."""
    images = {column for row in rows.values() for column, cell in enumerate(row) if is_image_name(cell)}
    path_column = min(_find_headed_columns(heading, _PATH_HEADINGS, images) or images)
    filled = {column for row in rows.values() for column, cell in enumerate(row) if cell} - {path_column}
    label_columns = (
        _find_headed_columns(heading, LABEL_HEADINGS, filled)
        or _find_headed_columns(heading, LABEL_HEADINGS, set(range(len(heading))) - {path_column})
        or filled - images
    )
    if len(label_columns) != 1:
        raise FslError(f"{path}: cannot tell which column holds the labels. Head the columns 'path' and 'label'.")
    return path_column, label_columns.pop()


def _find_headed_columns(heading: list[str], names: Iterable[str], columns: set[int]) -> set[int]:
    """Return those of `columns` that are headed by the first of `names` that heads any."""
    matches = ({column for column in columns if get_cell(heading, column) == name} for name in names)
    return next(filter(None, matches), set())


def _find_rejected_lines(heading: list[str], rows: Rows, label_column: int) -> dict[int, None]:
    """In an output of `fsl predict`, find the rejections. A model that ranks a class of that name makes none."""
    if not {"probability", "familiarity", "nearest", "label1"} & set(heading):
        return {}
    ranks = [column for column, cell in enumerate(heading) if re.fullmatch(r"label\d+", cell)]
    if any(get_cell(row, column) == REJECTED_LABEL for row in rows.values() for column in ranks):
        return {}
    return dict.fromkeys(line for line, row in rows.items() if get_cell(row, label_column) == REJECTED_LABEL)
