"""Runs a study on a two-node Ray cluster on loopback. Each node has its own cache."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import fslkit
from helpers import ablate, figures

# Runs in a subprocess, since Ray reads its settings on import. The second node is killed during its first run.
CLUSTER_SCRIPT = """
import os, sys, threading, time
from pathlib import Path
from ray.cluster_utils import Cluster
import fslkit

def add_node(name):
    os.environ["FSL_CACHE_DIR"] = str(Path(name).resolve())
    return cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)

def kill_second_node():
    while not list(Path("second").glob("runs/*/run.json")):
        time.sleep(0.02)
    cluster.remove_node(second, allow_graceful=False)
    Path("node_killed").touch()

cluster = Cluster()
try:
    add_node("first")
    second = add_node("second")
    cluster.wait_for_nodes()
    os.environ["FSL_CACHE_DIR"] = str(Path("driver").resolve())
    options = dict(seeds=2, ray=cluster.address, out="on_ray", gpus=0, progress=False)
    try:
        fslkit.ablate(sys.argv[1], sys.argv[2], **options | {"gpus": 0.5})
    except fslkit.FslError as error:
        print(error)
    threading.Thread(target=kill_second_node, daemon=True).start()
    fslkit.ablate(sys.argv[1], sys.argv[2], **options)
finally:
    cluster.shutdown()
"""


def test_results_equal_local_results_after_worker_and_node_failures(tiny, installed_toys, one_thread, no_pages):
    pytest.importorskip("ray")
    Path("ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray queries the cloud metadata service
    environment = {
        "HOME": str(Path.cwd()),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps every Ray process on loopback
        "RAY_worker_niceness": "0",  # otherwise a loaded machine starves the workers
        "RAY_health_check_period_ms": "500",
    }
    crash_marker = Path("died").resolve()
    vary = f"loss=softmax,{{fatal={{once={json.dumps(str(crash_marker))}}}}},nca"
    command = [sys.executable, "-c", CLUSTER_SCRIPT, tiny, vary]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stderr
    assert "No node of the cluster has 1 CPUs and 0.5 GPUs" in process.stdout
    assert crash_marker.exists()
    assert Path("node_killed").exists()
    study = fslkit.Study("on_ray")
    assert study.summary.failures == {}
    assert all(fslkit.Run(study.folder / run).results for arm in study.summary.arms for run in arm.runs)
    assert figures(study) == figures(ablate(tiny, vary, seeds=2))
