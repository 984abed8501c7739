"""Time and memory of KRJD through DBSCAN, with default options. Linux only.

python benchmarks/krjd.py 1000 24000 240000 --dense-up-to 24000
"""

import argparse
import multiprocessing
import re
import time
from pathlib import Path

import numpy as np
import torch
from dense_krjd import cluster_dense

from fslkit.base.digests import compute_digest
from fslkit.base.information import compute_agreement
from fslkit_plugins.pseudo_labellers.dbscan import Dbscan


def generate_features(size):
    """Return `[size, 64]` features and their labels: overlapping classes of 20, in random order."""
    rng = np.random.default_rng(0)
    true_labels = rng.permutation(size) // 20
    centres = rng.standard_normal((true_labels.max() + 1, 64), dtype=np.float32)
    return centres[true_labels] + rng.standard_normal((size, 64), dtype=np.float32), true_labels


def cluster_sparse(points):
    clustering = Dbscan().label(torch.from_numpy(points), np.random.default_rng(0))
    return clustering.labels, clustering.details["eps"]


def read_memory_gb(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def measure_method(method, size, repeats):
    """Print the time and memory of `method`, after a warm-up call. Run it in a fresh process."""
    method(generate_features(200)[0])
    points, true_labels = generate_features(size)
    resident_gb, times = read_memory_gb("VmRSS"), []
    for _ in range(repeats):
        start = time.perf_counter()
        labels, eps = method(points)
        times.append(time.perf_counter() - start)
    extra_gb, is_clustered = read_memory_gb("VmHWM") - resident_gb, labels >= 0
    ami = compute_agreement(true_labels[is_clustered], labels[is_clustered]).ami
    print(
        f"{method.__name__:18} N={size:<7} {np.median(times):7.2f} s ({min(times):.2f} to {max(times):.2f}, "
        f"{repeats} runs)  {extra_gb:5.2f} GB extra  eps {eps:.4f}  {labels.max() + 1} clusters of "
        f"{true_labels.max() + 1}  kept {is_clustered.mean():.2f}  AMI {ami:.3f}  labels {compute_digest(labels)[:8]}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="+")
    parser.add_argument("--dense-up-to", type=int, default=0)
    arguments = parser.parse_args()
    for size in arguments.sizes:
        jobs = [(cluster_sparse, size, 5 if size <= 50_000 else 1)]
        jobs += [(cluster_dense, size, 1)] * (size <= arguments.dense_up_to)
        for job in jobs:
            process = multiprocessing.get_context("spawn").Process(target=measure_method, args=job)
            process.start()
            process.join()
