"""Migrates the recipe of a run, study or model of an earlier format to the current one."""

from typing import Any


def migrate_recipe(table: dict[str, Any], stored_format: int) -> dict[str, Any]:
    """Format 1 had no `data_version`, and always used version 1."""
    return {"data_version": 1, **table} if stored_format == 1 else table
