"""Peak memory and speed of fsl predict, as the number of files grows. Linux only.

python benchmarks/streaming.py MODEL PHOTO 1000 100000
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photo", type=Path, help="Copied with distinct trailing bytes, to avoid cache hits.")
    parser.add_argument("sizes", type=int, nargs="+")
    arguments = parser.parse_args()
    content = arguments.photo.read_bytes()
    for size in arguments.sizes:
        directory = Path(tempfile.mkdtemp())
        try:
            for index in range(size):
                (directory / f"{index}{arguments.photo.suffix}").write_bytes(content + str(index).encode())
            command = [
                "-m",
                "fslkit",
                "predict",
                arguments.model,
                directory,
                "--out",
                directory / "out.csv",
                "--report",
                "-q",
            ]
            start = time.perf_counter()
            _, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *command], os.environ), 0)
            print(
                f"{size} files: status {status}, {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"
            )
        finally:
            shutil.rmtree(directory)
