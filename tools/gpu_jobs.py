"""Runs jobs side by side until a deadline, and keeps each one's result as soon as it has one."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from tools.gpu_tally import Tally, excerpt, fail, skip
from tools.process import Command
from tools.project import ROOT


@dataclass(frozen=True)
class Turn:
    """A job's share of the time, and its log."""

    log: Path
    start: float  # Both by time.monotonic().
    end: float

    def seconds_left(self) -> float:
        return max(self.end - time.monotonic(), 0)

    def execute(
        self, command: Command, variables: Mapping[str, str] | None = None
    ) -> tuple[str, int]:
        """The output and the status. The output goes straight to the log, to outlast a kill."""
        with self.log.open("ab") as log:
            start = log.tell()
            status = subprocess.call(
                command,
                cwd=ROOT,
                env={**os.environ, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=self.seconds_left(),
            )
        return self.log.read_bytes()[start:].decode(errors="replace"), status


# Prints what a job has found. Only one runs at a time, so that lines do not mix.
Report = Callable[[], Tally]


@dataclass(frozen=True)
class Job:
    name: str
    work: Callable[[Turn], Report]


@dataclass(frozen=True)
class Schedule:
    folder: Path  # For the logs, and the names of the jobs that have passed.
    workers: int
    seconds: float
    seconds_for_a_job: float  # One that takes longer is taken to hang.
    resumes: bool = False


def run(jobs: Sequence[Job], schedule: Schedule) -> tuple[Tally, int]:
    """Starts the jobs in their order. It also gives the number that the deadline has cut off."""
    deadline = time.monotonic() + schedule.seconds
    schedule.folder.mkdir(parents=True, exist_ok=True)
    record = schedule.folder / "passed.txt"
    passed = record.read_text().splitlines() if schedule.resumes and record.exists() else []
    jobs = [job for job in jobs if job.name not in passed]

    def attempt(job: Job) -> Report | None:
        start = time.monotonic()
        if start >= deadline:
            return None
        log = schedule.folder / (re.sub(r"\W+", "-", job.name) + ".log")
        log.write_text("")
        turn = Turn(log, start, min(start + schedule.seconds_for_a_job, deadline))
        try:
            return job.work(turn)
        except subprocess.TimeoutExpired:
            if turn.end == deadline:
                return None
            why = f"it has not ended in {schedule.seconds_for_a_job:.0f} s"
        except OSError as error:
            why = str(error)
        return lambda: fail(f"{job.name}: {why}\n{excerpt(log.read_text(errors='replace'))}")

    total = Tally()
    unfinished = set()
    pool = ThreadPoolExecutor(schedule.workers)
    try:
        with record.open("a" if schedule.resumes else "w") as names:
            pending = {pool.submit(attempt, job): job.name for job in jobs}
            for future in as_completed(pending):
                if (report := future.result()) is None:
                    unfinished.add(pending[future])
                    continue
                total += (tally := report())
                if tally.passed and not tally.failed:
                    print(pending[future], file=names, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    if unfinished:
        left = "; ".join(job.name for job in jobs if job.name in unfinished)
        skip(f"for want of time: {left}")
    return total + Tally(skipped=len(unfinished)), len(unfinished)
