"""Times every command on synthetic inputs: as a subprocess with a cold and a warm cache, and in Python.

    python benchmarks/commands.py [FILTER]

FILTER selects the commands that contain it. The Python column excludes import time.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fslkit.cli import main

RECIPES = {
    "features": 'dataset = {{ name = "features", root = "{}.npz", test = 1.0 }}',
    "28px": """dataset = {{ name = "folder", root = "{}", test = 0.5, validation = 0 }}
backbone = "conv4"
sampler = {{ ways = 2, queries = 4 }}
loss = ["softmax"]
train.episodes = 100
evaluate = {{ ways = "all", shots = 1, queries = 4, episodes = 100 }}""",
    "224px": """dataset = {{ name = "folder", root = "{}", test = 1.0 }}
backbone = {{ name = "timm", model = "resnet18.a1_in1k", frozen = true }}
evaluate = {{ ways = 2, shots = 1, queries = 4 }}""",
}
COMMANDS = """
recipes
plugins conv4
schema
cache
new-plugin out --slot loss
check 28px-1000.toml
run features-10x64.toml
run features-1000x2048.toml
run 28px-4.toml
run 28px-1000.toml
run 224px-40.toml
evaluate run-4
evaluate run-1000
ablate features-1000x2048.toml --vary classifier=prototype,knn,bd_cspn
report run-4
report run-1000
fit 4 --from run-4 --out out
fit 1000 --from run-4 --out out
fit 40 --out out
predict model 4/0/0.png
predict model 1000
cluster 4 --from run-4 --out out.csv
cluster 1000 --from run-4 --out out.csv
export model
"""


def prepare_inputs() -> None:
    rng = np.random.default_rng(0)
    for class_count, side, kind in ((4, 28, "28px"), (1000, 28, "28px"), (40, 224, "224px")):
        for label in range(class_count):
            Path(f"{class_count}/{label}").mkdir(parents=True)
            pattern = rng.uniform(0, 255, (7, 7, 3))
            for index in range(5):
                image = Image.fromarray(rng.normal(pattern, 30).clip(0, 255).astype(np.uint8))
                image.resize((side, side)).save(f"{class_count}/{label}/{index}.png")
        Path(f"{kind}-{class_count}.toml").write_text(RECIPES[kind].format(class_count))
    for class_count, feature_count in ((10, 64), (1000, 2048)):
        labels = np.arange(class_count).repeat(20)
        centres = rng.normal(size=(class_count, feature_count))
        features = centres[labels] + 4 * rng.normal(size=(len(labels), feature_count))
        np.savez(stem := f"{class_count}x{feature_count}", features=features.astype(np.float32), labels=labels)
        Path(f"features-{stem}.toml").write_text(RECIPES["features"].format(stem))
    for arguments in (
        "run 28px-4.toml --out run-4",
        "run 28px-1000.toml --out run-1000",
        "fit 1000 --from run-4 --out model",
    ):
        run_in_process(arguments.split())


def run_in_process(arguments: list[str]) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(arguments, standalone_mode=False)


def run_in_subprocess(arguments: list[str]) -> None:
    subprocess.run([sys.executable, "-m", "fslkit", *arguments], check=True, capture_output=True)


def time_command(run_command, arguments: list[str]) -> str:
    for output in ("runs", "studies", "out", "fsl-plugin-out"):
        shutil.rmtree(output, ignore_errors=True)
    start_time = time.perf_counter()
    run_command(arguments)
    return f"{time.perf_counter() - start_time:.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["FSL_CACHE_DIR"] = "cache"
        prepare_inputs()
        print("| `fsl` | Empty cache (s) | Filled cache (s) | In Python (s) |\n|---|---|---|---|")
        for line in filter(lambda command: "".join(sys.argv[1:]) in command, COMMANDS.strip().splitlines()):
            shutil.rmtree("cache", ignore_errors=True)
            times = [
                time_command(run_command, line.split())
                for run_command in (run_in_subprocess, run_in_subprocess, run_in_process)
            ]
            print(f"| `{line}` | {' | '.join(times)} |", flush=True)
