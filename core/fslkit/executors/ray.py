"""Runs a study's jobs on a Ray cluster. Run directories are sent with the jobs, so no shared file system is needed."""

import logging
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import attrs
import ray

from fslkit.base.errors import FslError
from fslkit.executors.jobs import Job, Outcome
from fslkit.executors.processes import run_job_in_worker
from fslkit.runs.directory import Run
from fslkit.storage.cache.entries import lock_cache_entry
from fslkit.storage.files import replace_atomically

Files = dict[str, bytes]

_MAX_RETRIES = 5
"""The number of times that Ray restarts a job after its worker or node dies."""


def run_jobs_on_ray(jobs: Sequence[Job], address: str, cpus: int, gpus: float | None) -> Iterator[tuple[Job, Outcome]]:
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                stack.enter_context(ray.init(address, log_to_driver=False, logging_level=logging.ERROR))
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise FslError(f"Cannot connect to Ray at '{address}': {error} Check the address.") from error
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if gpus is None:
            gpus = float(any(node.get("GPU") for node in nodes))
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            raise FslError(f"No node of the cluster has {cpus} CPUs and {gpus:g} GPUs. Lower --cpus or --gpus.")
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_MAX_RETRIES)(_run_job_on_node)
        submission_id = uuid.uuid4().hex
        running = {
            task.remote(job, _read_run_files(job.directory), "cuda" if gpus else "cpu", submission_id): job
            for job in jobs
        }
        try:
            while running:
                [result_ref], _ = ray.wait(list(running))
                job = running.pop(result_ref)
                try:
                    outcome, files = ray.get(result_ref)
                    _write_run_files(files, job.directory)
                except ray.exceptions.RayError as error:
                    outcome = job.create_failure(f"Ray could not finish the job ({type(error).__name__}).\n{error}")
                yield job, outcome
        finally:
            for pending_ref in running:
                ray.cancel(pending_ref)


def _run_job_on_node(job: Job, files: Files, device: str, submission_id: str) -> tuple[Outcome, Files]:
    """Run `job` in the node's cache. A retry on the same node with the same `submission_id` resumes."""
    with lock_cache_entry("runs", submission_id, job.directory.name) as directory:
        _write_run_files(files, directory)
        result = run_job_in_worker(attrs.evolve(job, directory=directory), device), _read_run_files(directory)
        shutil.rmtree(directory, ignore_errors=True)
    return result


def _read_run_files(directory: Path) -> Files:
    return {path.name: path.read_bytes() for path in Run(directory).list_entries() if path.is_file()}


def _write_run_files(files: Files, directory: Path) -> None:
    """Write `files` to `directory`, in an order that leaves a resumable run after any interruption."""
    run = Run(directory)
    with run.locked(wait=True):
        if run.finished:
            return
        write_order = {"recipe.toml": -2, "run.json": -1, run.weights_file.name: 1, "results.json": 2}
        for name in sorted(files, key=lambda name: write_order.get(name, 0)):
            with replace_atomically(directory / Path(name).name) as temporary_path:
                temporary_path.write_bytes(files[name])
        if run.finished:
            run.remove_checkpoints()
