from typing import TYPE_CHECKING

import click

import fslkit
from fslkit.cli import shared

if TYPE_CHECKING:
    from fslkit.storage.cache.management import CacheUsage


@click.group(invoke_without_command=True)
@shared.json_option
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """Show the cache's disk usage, or clear it."""
    if context.invoked_subcommand is None:
        _print_usage(fslkit.cache_usage(), as_json, "In")


@cache.command()
@click.argument("kinds", nargs=-1)
@shared.json_option
@click.pass_context
def clear(context: click.Context, kinds: tuple[str, ...], as_json: bool) -> None:
    """Remove the cache entries of KINDS, or all entries. Data sets and run directories are kept."""
    assert context.parent is not None
    _print_usage(fslkit.clear_cache(*kinds), as_json or context.parent.params["as_json"], "Removed from")


def _print_usage(usage: "list[CacheUsage]", as_json: bool, heading: str) -> None:
    if as_json:
        shared.print_json([kind_usage._asdict() for kind_usage in usage])
        return
    shared.print_text(f"{heading} {usage[0].folder.parent}:")
    rows = [[kind_usage.kind, str(kind_usage.entries), f"{kind_usage.size / 1e6:,.1f}"] for kind_usage in usage]
    shared.print_columns([["kind", "entries", "MB"], *rows])
