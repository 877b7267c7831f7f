"""Runs one task over a folder of samples: here, in several processes, or on a Dask cluster."""

from executor.jobs.job import Job, Outcome, Task, Worker
from executor.jobs.runner import run_job

__all__ = ["Job", "Outcome", "Task", "Worker", "run_job"]
