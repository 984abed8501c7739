"""Runs a study's jobs on the local machine, sequentially or in worker processes."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import cycle, islice

import loky
import torch

from fslkit.base.devices import choose_device, keep_freed_memory, list_cuda_devices
from fslkit.base.events import emit_notice
from fslkit.evaluation.splits import Splits
from fslkit.executors.jobs import Job, Outcome

_THREAD_ENVIRONMENT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
_IDLE_TIMEOUT_SECONDS = 30
"""A worker exits after this long without a job, so that none outlives a killed study."""


def run_jobs_sequentially(
    jobs: Sequence[Job], device: str, splits_cache: dict[str, Splits]
) -> Iterator[tuple[Job, Outcome]]:
    for job in jobs:
        emit_notice(f"Running {job.label}.")
        yield job, job.run(choose_device(device), splits_cache)


def run_job_in_worker(job: Job, device: str) -> Outcome:
    """Run `job` in a dedicated worker process, whose allocator settings it changes."""
    keep_freed_memory()
    return job.run(choose_device(device))


def assign_devices(device: str, process_count: int) -> list[str]:
    """Return a device for each process. GPUs are assigned round-robin, unless `device` has an index."""
    selected_device = choose_device(device)
    if selected_device.type == "cuda" and ":" not in device:
        return list(islice(cycle(list_cuda_devices()), process_count))
    return [str(selected_device)] * process_count


def run_jobs_in_processes(jobs: Sequence[Job], device: str, process_count: int) -> Iterator[tuple[Job, Outcome]]:
    """Yield each job with its outcome, in order of completion.

    Each process has its own pool, since a process that dies fails every job of its pool.
    """
    environment = dict.fromkeys(_THREAD_ENVIRONMENT_VARIABLES, str(max(1, torch.get_num_threads() // process_count)))

    def create_pool() -> loky.ProcessPoolExecutor:
        return loky.ProcessPoolExecutor(1, timeout=_IDLE_TIMEOUT_SECONDS, env=environment)

    devices = assign_devices(device, min(process_count, len(jobs)))
    pools, idle_workers, pending = [create_pool() for _ in devices], list(range(len(devices))), list(reversed(jobs))
    running: dict[Future[Outcome], tuple[Job, int]] = {}
    try:
        while pending or running:
            while pending and idle_workers:
                job, worker_index = pending.pop(), idle_workers.pop()
                running[pools[worker_index].submit(run_job_in_worker, job, devices[worker_index])] = job, worker_index
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker_index = running.pop(future)
                idle_workers.append(worker_index)
                try:
                    outcome = future.result()
                except loky.BrokenProcessPool:
                    outcome = job.create_failure(
                        "The worker process died, possibly out of memory. Lower --jobs and run again."
                    )
                    pools[worker_index] = create_pool()
                yield job, outcome
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=bool(running))
