"""Timing contenders in turns, so that all of them meet the same changes in the machine's load."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

TURN_SECONDS = 0.08
_SHORTEST_SAMPLE = 1e-4
_LONGEST_PAUSE = 0.5


@dataclass(frozen=True)
class Contender:
    take_turn: Callable[[], float]  # Gives the seconds that one run of the case took in it.
    threads: str  # Who owns the threads that it runs on.


def interleave(contenders: dict[str, Contender], rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    last_threads = ""
    for _ in range(rounds):
        for name, contender in contenders.items():
            if contender.threads != last_threads:
                _wait_for_idle_threads()
            last_threads = contender.threads
            times[name].append(contender.take_turn())
    return times


def _wait_for_idle_threads() -> None:
    """A pool's threads spin for a while after their last work."""
    step = 0.01
    for _ in range(round(_LONGEST_PAUSE / step)):
        used = time.process_time()
        time.sleep(step)
        if time.process_time() - used < step / 10:
            return


def time_job(job: Callable[[], object]) -> float:
    """The same method as for C++, in turns.cpp."""

    def seconds_of(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            job()
        return time.perf_counter() - start

    runs = 1
    while (warm_up := seconds_of(runs)) < _SHORTEST_SAMPLE:
        runs *= 2
    if warm_up > 2 * TURN_SECONDS:
        return warm_up / runs
    samples: list[float] = []
    while sum(samples) < TURN_SECONDS:
        samples.append(seconds_of(runs))
    return median(samples) / runs


class ProgramError(RuntimeError):
    """The C++ program has ended early, and has printed why."""


class Served:
    """A case in the C++ program. bench/turns.h has the protocol."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self.peak_bytes = 0
        self.contender = Contender(self._take_turn, threads=f"process {process.pid}")
        self._answer()

    def _take_turn(self) -> float:
        print(TURN_SECONDS, file=self._process.stdin, flush=True)
        seconds, peak_bytes = self._answer().split()
        self.peak_bytes = int(peak_bytes)
        return float(seconds)

    def _answer(self) -> str:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return str(line)
        raise ProgramError(f"halograd failed with status {self._process.wait()}")


@contextlib.contextmanager
def serve(program: Path, name: str, export_to: str = "") -> Iterator[Served]:
    command, pipe = [str(program), "--serve", name, export_to], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        yield Served(process)


def measure_limit(program: Path, name: str) -> float:
    """Items per second, in the best of several turns."""
    options = [f"filter=^{re.escape(name)}/", "min_time=0.15", "repetitions=5", "format=json"]
    command = [str(program), *(f"--benchmark_{option}" for option in options)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    turns = [turn for turn in json.loads(output)["benchmarks"] if turn["run_type"] == "iteration"]
    return max(float(turn["items_per_second"]) for turn in turns)
