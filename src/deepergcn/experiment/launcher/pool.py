"""Run jobs in worker processes as devices become available. A failed job does not stop the others."""

import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

from filelock import BaseFileLock, Timeout

from deepergcn.experiment.job import Job, Record, make_failure_record
from deepergcn.experiment.launcher.progress import SweepView
from deepergcn.experiment.launcher.slots import DevicePool
from deepergcn.experiment.launcher.worker import Worker, stop_workers

POLL_INTERVAL_SECONDS = 0.5
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@dataclass
class Attempt:
    job: Job
    devices: list[str]
    lock: BaseFileLock | None = None
    workers: list[Worker] = field(default_factory=list)


class Pool:
    """Without a view, a job's first rank writes to the terminal, as a single run does."""

    def __init__(self, device_pool: DevicePool, view: SweepView | None = None) -> None:
        self._device_pool, self._view = device_pool, view
        self._queue: list[Job] = []
        self._running: list[Attempt] = []
        self._records: dict[Path, Record] = {}

    def run_jobs(self, jobs: Sequence[Job]) -> dict[Path, Record]:
        """Return the records by run directory. A job that another sweep has locked is waited for."""
        # By seed, so that a partial sweep covers the grid; then largest first, to balance the devices.
        self._queue = sorted(
            jobs, key=lambda job: (job.config["seed"], -job.config["depth"] * job.config["width"])
        )
        try:
            while self._queue or self._running:
                self._submit_jobs()
                if self._queue or self._running:
                    self._poll_workers()
        finally:
            self._stop_workers()
            for attempt in list(self._running):
                self._release_attempt(attempt)
        return self._records

    def _stop_workers(self) -> None:
        stop_workers(worker for attempt in self._running for worker in attempt.workers)

    def _submit_jobs(self) -> None:
        queue, index = self._queue, 0
        while index < len(queue) and (
            devices := self._device_pool.acquire_devices(queue[index].cell.rank_count)
        ):
            attempt = Attempt(queue[index], devices)
            self._running.append(attempt)
            try:
                self._start_attempt(attempt)
            except Timeout:
                self._release_attempt(attempt)
                index += 1
                continue
            except OSError as error:
                self._end_attempt(attempt, make_failure_record(error))
            del queue[index]

    def _start_attempt(self, attempt: Attempt) -> None:
        job, view = attempt.job, self._view
        lock = job.create_lock()
        lock.acquire(blocking=False)
        attempt.lock = lock
        if result := job.read_result():
            self._finish_attempt(attempt, result)
            return
        job.mark_started()
        if view:
            view.add_job(job)
        self._launch_attempt(attempt)

    def _launch_attempt(self, attempt: Attempt) -> None:
        job, view = attempt.job, self._view
        for rank, environment in enumerate(self._make_environments(attempt.devices)):
            worker = Worker(
                "deepergcn.experiment.runner:fit_job",
                {"job": job, "threads": self._device_pool.thread_count},
                environment=environment,
                log_path=job.run_directory / "output.log" if view or rank else None,
                on_epoch=partial(view.update_job, job) if view else None,
            )
            attempt.workers.append(worker)

    def _make_environments(self, devices: list[str]) -> list[dict[str, str]]:
        """The environment variables of each rank."""
        shared = {"WORLD_SIZE": str(len(devices))}
        if self._device_pool.on_gpus:
            shared["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
        if len(devices) > 1:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
            shared |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK)
        return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(len(devices))]

    def _poll_workers(self) -> None:
        active = {
            worker.connection: worker
            for each in self._running
            for worker in each.workers
            if not worker.has_ended
        }
        ready = wait(list(active), POLL_INTERVAL_SECONDS)
        for connection, worker in active.items():
            if connection in ready:
                worker.receive_message()
        for attempt in list(self._running):
            # One rank's failure ends the job: the others would wait for it until they time out.
            if failures := [worker.failure for worker in attempt.workers if worker.failure]:
                self._end_attempt(attempt, failures[0])
            elif all(worker.has_ended for worker in attempt.workers):
                self._end_attempt(attempt, attempt.workers[0].value)

    def _end_attempt(self, attempt: Attempt, outcome: Record) -> None:
        stop_workers(attempt.workers)
        self._finish_attempt(attempt, attempt.job.write_outcome(outcome) if attempt.lock else outcome)

    def _finish_attempt(self, attempt: Attempt, record: Record) -> None:
        self._release_attempt(attempt)
        self._records[attempt.job.run_directory] = record
        if self._view:
            self._view.finish_job(attempt.job, record)

    def _release_attempt(self, attempt: Attempt) -> None:
        self._running.remove(attempt)
        self._device_pool.release_devices(attempt.devices)
        if attempt.lock:
            attempt.lock.release()
