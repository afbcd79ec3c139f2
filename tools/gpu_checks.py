"""The checks for an NVIDIA GPU, as jobs. After a bad address, all else in its process fails."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from tools import gpu_demo, gpu_devices
from tools.gpu_jobs import Job, Report, Turn
from tools.gpu_packs import Op, patterns_by_op
from tools.gpu_tally import Tally, read_counts, read_test_cases
from tools.process import Command, run_quietly
from tools.project import BUILD

API_TESTS = BUILD / "tests" / "device_tests"
TORCH_TESTS = "tests/python/test_torch_cuda.py"
# The processes already fill the cores.
_ONE_THREAD = {"HALOGRAD_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def most_informative_first(by_op: Mapping[str, Collection[str]]) -> list[str]:
    """In rounds, each of which has every pattern that is left, in few ops.

    Kernels of one pattern share their schedule, and so most of their faults.
    """
    left = {name: set(patterns) for name, patterns in by_op.items()}
    order = []
    wanted: set[str] = set()
    while left:
        wanted = wanted or set().union(*left.values())
        best = max(left, key=lambda name: len(left[name] & wanted))
        wanted -= left.pop(best)
        order.append(best)
    return order


def in_order(ops: Sequence[Op]) -> list[Op]:
    by_name = {op.name: op for op in ops}
    return [by_name[name] for name in most_informative_first(patterns_by_op(tuple(ops), "cuda"))]


def _job(
    name: str,
    command: Command,
    judge: Callable[[str, str, int], Tally],
    variables: Mapping[str, str] | None = None,
) -> Job:
    def work(turn: Turn) -> Report:
        output, status = turn.execute(command, {**_ONE_THREAD, **(variables or {})})
        return lambda: _shown(name, turn, judge(name, output, status))

    return Job(name, work)


def _shown(name: str, turn: Turn, tally: Tally) -> Tally:
    print(f"{name}: {tally}, in {time.monotonic() - turn.start:.0f} s", flush=True)
    return tally


def _judge_op(name: str, output: str, status: int) -> Tally:
    gpu_devices.show_faults(output)
    return read_counts(name, output, status)


def op_job(op: Op, *options: str) -> Job:
    return _job(" ".join([op.name, *options]), op.check_command("cuda", options), _judge_op)


def api_jobs(*filters: str) -> list[Job]:
    listing = [API_TESTS, "--list-tests", "--verbosity", "quiet", *filters]
    return [
        _job(
            f"api: {name}",
            [API_TESTS, re.sub(r"[,\[\]*]", r"\\\g<0>", name)],
            read_test_cases,
            {"HALOGRAD_TEST_DEVICE": "cuda"},
        )
        for name in run_quietly([*map(str, listing)], "cannot list the API's tests").splitlines()
    ]


def demo_job(steps: int = gpu_demo.STEPS) -> Job:
    def work(turn: Turn) -> Report:
        runs = {kind: turn.execute(gpu_demo.command(kind, steps)) for kind in ("cpu", "cuda")}
        return lambda: _shown("demo", turn, gpu_demo.judge(runs, steps))

    return Job("demo", work)


def torch_job(variables: Mapping[str, str]) -> Job:
    # That one test compiles an op, which takes Halide.
    options = ["-q", "-rs", "--tb=short", "-p", "no:cacheprovider", "-k", "not of_ones_own"]
    command = [sys.executable, "-m", "pytest", *options, TORCH_TESTS]
    return _job("torch", command, read_test_cases, variables)
