"""Times `fsl run` on data sets of increasing size, each with an empty cache and the same memory cap. Linux only.

    python benchmarks/scale.py drawings 32460 324600
    python benchmarks/scale.py photos 1500 15000 --cap 2

Training lasts about one epoch. The cap is RLIMIT_DATA, so a run that needs more fails. It excludes memory-mapped
files, whose pages the kernel can evict.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from PIL import Image

KINDS = {
    "drawings": {"side": 105, "suffix": "png", "backbone": "size = 28, channels = 1"},
    "photos": {"side": 512, "suffix": "jpg", "backbone": "size = 256, filters = 8"},
}
RECIPE = """
dataset = {{ name = "folder", root = "images" }}
backbone = {{ name = "conv4", {backbone} }}
sampler = {{ ways = 10, queries = 3 }}
loss = ["softmax"]
train.episodes = {episodes}
"""


def write_data(directory: Path, image_count: int, kind: dict) -> None:
    """Write classes of 20 files. Each class is encoded once; its files differ in trailing bytes that decoders skip."""
    rng = np.random.default_rng(0)
    for label in range(image_count // 20):
        (class_directory := directory / f"images/{label}").mkdir(parents=True)
        image = Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8)).resize((kind["side"],) * 2)
        (image.convert("1") if kind["suffix"] == "png" else image).save(
            first_path := class_directory / f"0.{kind['suffix']}"
        )
        content = first_path.read_bytes()
        for index in range(1, 20):
            (class_directory / f"{index}.{kind['suffix']}").write_bytes(content + bytes([index]))
    (directory / "recipe.toml").write_text(RECIPE.format(episodes=int(0.6 * image_count) // 40, **kind))


def measure_run(directory: Path, cap: int) -> tuple[float, float, int]:
    """Return wall-clock seconds, CPU seconds, and peak anonymous memory in bytes."""
    start_time, start_cpu_times, peak_bytes = time.monotonic(), os.times(), 0
    process = subprocess.Popen(
        [sys.executable, "-m", "fslkit", "run", "recipe.toml", "--quiet", "--device=cpu"],
        cwd=directory,
        env=os.environ | {"FSL_CACHE_DIR": str(directory / "cache")},
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
    )
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak_bytes = max([peak_bytes, *(1024 * int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
        time.sleep(0.05)
    if process.returncode:
        raise click.ClickException(f"The run failed with status {process.returncode}.")
    return time.monotonic() - start_time, sum(os.times()[2:4]) - sum(start_cpu_times[2:4]), peak_bytes


def get_directory_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@click.command(help=__doc__)
@click.argument("kind", type=click.Choice(list(KINDS)))
@click.argument("counts", type=int, nargs=-1, required=True)
@click.option("--cap", default=1.5, help="The memory limit in GB.")
def main(kind: str, counts: tuple[int, ...], cap: float) -> None:
    for count in counts:
        with tempfile.TemporaryDirectory() as name:
            write_data(directory := Path(name), count, KINDS[kind])
            wall_seconds, cpu_seconds, peak_bytes = measure_run(directory, int(cap * 1e9))
            image_gb, cache_gb = (get_directory_size(directory / name) / 1e9 for name in ("images", "cache"))
            sizes = f"{image_gb:.2f} GB of files, {cache_gb:.2f} GB decoded"
            click.echo(
                f"{count} images, {sizes}: {wall_seconds:.0f} s, {cpu_seconds:.0f} s of CPU, "
                f"{peak_bytes / 1e9:.2f} GB of memory"
            )


if __name__ == "__main__":
    main()
