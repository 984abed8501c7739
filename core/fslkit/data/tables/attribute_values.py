"""Parses the cells of an attribute table: numbers with either decimal mark, percentages and booleans."""

import re
from collections.abc import Sequence

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "no", "n", "falsch", "faux", "falso"), 0.0),
}
_GROUPED_INTEGER = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}\s*%?")
_MAX_FLOAT32 = 3.4e38


def parse_number(cell: str) -> float | None:
    """Parse a finite number with a decimal point or a decimal comma."""
    try:
        value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return value if abs(value) <= _MAX_FLOAT32 else None


def parse_value(cell: str) -> float | None:
    """Parse a number, a boolean as 1 or 0, or a percentage as a fraction."""
    if cell.endswith("%"):
        return None if (value := parse_number(cell[:-1])) is None else value / 100
    return _BOOLEANS.get(cell.lower()) if cell.isalpha() else parse_number(cell)


def find_invalid_cells(rows: Sequence[Sequence[str]], separator: str) -> dict[tuple[int, int], str]:
    """Return the error for each (row, column) that is not a value, or whose meaning the table leaves ambiguous."""
    marked = {mark: [cell for row in rows for cell in row if mark in cell] for mark in ".,"}
    is_decimal = {
        mark: any(parse_value(cell) is not None and not _GROUPED_INTEGER.fullmatch(cell) for cell in cells)
        for mark, cells in marked.items()
    }
    is_decimal["."] |= separator == "," and bool(marked["."]) and not is_decimal[","]
    percent_columns = {column for row in rows for column, cell in enumerate(row) if cell.endswith("%")}
    errors = {}
    for index, row in enumerate(rows):
        for column, cell in enumerate(row):
            if (value := parse_value(cell)) is None or ("," in cell and is_decimal["."]):
                errors[index, column] = "must be a number, with one kind of decimal mark and no other"
            elif ("," in cell and not is_decimal[","]) or ("." in cell and not is_decimal["."]):
                errors[index, column] = "may have a decimal mark or a thousands separator. Remove it, or add a 0 after"
            elif column in percent_columns and not cell.endswith("%") and abs(value) > 1:
                errors[index, column] = "has no % sign, unlike others in its column. Write them all alike"
    return errors
