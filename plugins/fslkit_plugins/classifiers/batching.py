"""Bounds the memory of computations that pair every row with every class."""

_MAX_BATCH_ELEMENTS = 1 << 22


def split_rows(row_count: int, elements_per_row: int) -> list[slice]:
    """Consecutive slices of `row_count` rows. Ordinary episodes are a single slice."""
    batch_size = max(1, _MAX_BATCH_ELEMENTS // elements_per_row)
    return [slice(start, start + batch_size) for start in range(0, row_count, batch_size)]
