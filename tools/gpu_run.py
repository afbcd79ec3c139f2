"""Runs halograd's checks or its benchmark on an NVIDIA GPU."""

from __future__ import annotations

import argparse
import contextlib
import io
import math
import sys
import time
from pathlib import Path
from typing import TextIO

from tools import gpu_bench, gpu_checks, gpu_devices, gpu_jobs, gpu_packs
from tools.gpu_jobs import Job, Schedule
from tools.gpu_tally import Tally
from tools.process import DevError, cpu_count, say

_SUITES = ("torch", "demo", "api")
# Enough ops to have each pattern twice or so.
_FIRST_OPS = 12
_SECONDS_FOR_A_CHECK, _SECONDS_FOR_A_CASE = 300, 90


class _Tee(io.TextIOBase):
    def __init__(self, *files: TextIO) -> None:
        self._files = files

    def write(self, text: str) -> int:
        for file in self._files:
            file.write(text)
            file.flush()
        return len(text)


def check_jobs(names: list[str], on_double: bool) -> list[Job]:
    """Every op gets few samples before any gets all, so a short run still tries every kernel."""
    op_names = [name for name in names if name not in _SUITES]
    ops = gpu_checks.in_order(gpu_packs.find_ops(op_names)) if op_names or not names else []
    chosen = names or _SUITES
    suites = []
    if "torch" in chosen:
        suites.append(gpu_checks.torch_job({"HALOGRAD_TEST_CUDA_DOUBLE": "1"} if on_double else {}))
    if "demo" in chosen:
        suites.append(gpu_checks.demo_job(1) if on_double else gpu_checks.demo_job())
    if "api" in chosen:
        suites += gpu_checks.api_jobs(*(["~[large]"] if on_double else []))
    brief = [gpu_checks.op_job(op, "--small") for op in ops]
    full = [] if on_double else [gpu_checks.op_job(op) for op in ops]
    return [*brief[:_FIRST_OPS], *suites, *brief[_FIRST_OPS:], *full]


def _minutes(text: str) -> float:
    if not 0 < (minutes := float(text)) <= 24 * 60:
        raise argparse.ArgumentTypeError("must be above 0, and a day at most")
    return minutes


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("verb", choices=("check", "bench"))
    add("names", nargs="*", metavar="NAME", help="ops, torch, demo or api; parts of cases' names")
    add("--minutes", type=_minutes, default=9.0, help="stop after so many (default: 9)")
    add("--results", type=Path, default=Path("results"), metavar="DIR", help="default: results")
    add("--resume", action="store_true", help="leave out what has passed there")
    add("--double", action="store_true", help="rehearse on the test double of the driver")
    return parser.parse_intermixed_args(words)


def _run(given: argparse.Namespace, folder: Path) -> tuple[Tally, int]:
    start = time.monotonic()
    print(f"cuda:0 is {gpu_devices.nvidia_device_name()}")
    is_check = given.verb == "check"
    jobs = check_jobs(given.names, given.double) if is_check else []
    usual = _SECONDS_FOR_A_CHECK if is_check else _SECONDS_FOR_A_CASE
    schedule = Schedule(
        folder,
        workers=cpu_count() if is_check else 1,
        seconds=60 * given.minutes - (time.monotonic() - start),
        seconds_for_a_job=math.inf if given.double else usual,
        resumes=given.resume,
    )
    if is_check:
        return gpu_jobs.run(jobs, schedule)
    names = given.names or (["/small/"] if given.double else [])
    return gpu_bench.run(names, schedule, "cpu" if given.double else "cuda")


def main(words: list[str]) -> int:
    """0 if all has passed, 1 if something has failed, 2 if it cannot start, 3 if time ran out."""
    given = _parse(words)
    results = given.results.resolve()
    try:
        if gpu_devices.nvidia_device_name().startswith(gpu_devices.DOUBLES_NAME) != given.double:
            raise DevError("--double is needed if libcuda.so.1 is the test double, and only then")
        results.mkdir(parents=True, exist_ok=True)
        with (results / f"{given.verb}.txt").open("a" if given.resume else "w") as file:
            both = _Tee(sys.stdout, file)
            with contextlib.redirect_stdout(both):
                total, unfinished = _run(given, results / given.verb)
                print(f"\n{total}")
    except (DevError, OSError) as error:
        say(f"error: {error}")
        return 2
    return 1 if total.failed else 3 if unfinished else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
