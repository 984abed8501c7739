"""Benchmarks fslkit against other libraries on the same tasks, checks that results agree, and prints median ratios.

    python benchmarks/bench.py [GROUP]... --omniglot DIRECTORY --miniimagenet DIRECTORY --cub ARCHIVE

Each implementation runs in its own process. By default, Omniglot and CUB are downloaded and miniImageNet is skipped.
"""

import multiprocessing
import os
import pkgutil
import resource
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

import click
from side_by_side.work import Timing


def _import_function(function: str) -> None:
    pkgutil.resolve_name(f"side_by_side.{function}")


def _call_function(function: str, arguments: tuple[object, ...]) -> tuple[Timing, float]:
    """Return the timing of `function`, and the peak memory of its largest process in MiB."""
    multiprocessing.set_start_method("fork", force=True)  # for easyfsl's data loaders: the Linux default
    timing = pkgutil.resolve_name(f"side_by_side.{function}")(*arguments)
    own_peak = next(
        int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    return timing, max(own_peak, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


def run_case(case, rounds: int) -> bool:
    implementations, context = [case.ours, *case.others], multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = [
            (stack.enter_context(ProcessPoolExecutor(1, context)), implementation) for implementation in implementations
        ]
        wait([pool.submit(_import_function, implementation.function) for pool, implementation in pools])
        measurements = [
            [pool.submit(_call_function, *implementation[1:]).result() for pool, implementation in pools]
            for _ in range(rounds)
        ]
    columns = list(zip(*measurements, strict=True))
    results_agree, expected = True, columns[0][0][0].result
    for implementation, column in zip(implementations, columns, strict=True):
        seconds, result = statistics.median(timing.seconds for timing, _ in column), column[0][0].result
        cells = [case.name if implementation is case.ours else f"  {implementation.label}", f"{seconds:.3g} s", "", ""]
        if implementation is not case.ours:
            ratios = [
                other_timing.seconds / own_timing.seconds
                for (other_timing, _), (own_timing, _) in zip(column, columns[0], strict=True)
            ]
            cells[2] = f"{statistics.median(ratios):.3g}x ({min(ratios):.3g} to {max(ratios):.3g})"
        cells[3] = f"{max(peak for _, peak in column):.0f} MiB"
        differs = result is not None and bool(abs(result - expected) > case.tolerance * expected)
        click.echo(f"| {' | '.join(cells)} | {'' if result is None else f'{result:.3f}'}{' DIFFERS' * differs} |")
        results_agree &= not differs
    return results_agree


@click.command(help=__doc__)
@click.argument("groups", nargs=-1)
@click.option("--omniglot", type=Path)
@click.option("--miniimagenet", type=Path)
@click.option("--cub", type=Path)
@click.option("--rounds", default=3, show_default=True)
@click.option("--device", default="cpu", show_default=True)
@click.option("--workers", default=1, show_default=True, help="Data loader workers for the other libraries.")
@click.option("--keep", type=Path, help="A directory in which to keep the prepared files for reuse.")
def main(groups: tuple[str, ...], rounds: int, device: str, workers: int, keep: Path | None, **roots: Path) -> None:
    from side_by_side.cases import Cases

    os.environ["TQDM_DISABLE"] = "1"
    with tempfile.TemporaryDirectory() as temporary_directory:
        (directory := (keep or Path(temporary_directory)).resolve()).mkdir(parents=True, exist_ok=True)
        cases = Cases(directory, roots, device, workers)
        click.echo("| Work | Time | Ratio to ours (range) | Peak memory | Result |\n|---|---|---|---|---|")
        results_agree = [run_case(case, rounds) for group in groups or Cases.GROUPS for case in getattr(cases, group)()]
    raise SystemExit(not all(results_agree))


if __name__ == "__main__":
    main()
