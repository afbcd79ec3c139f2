"""Kernels under Oclgrind, which finds races and accesses out of bounds."""

from __future__ import annotations

import re

from tools import gpu_devices
from tools.gpu_packs import Op
from tools.gpu_tally import Tally, fail, read_counts
from tools.process import capture
from tools.project import ROOT

_OPTIONS = ("--data-races", "--max-errors", "4", "--num-threads", "1")
# With no cache of device memory, each tensor has bounds of its own.
_DEVICE = gpu_devices.Device("opencl", {"HALOGRAD_DEVICE_CACHE": "0"}, ("oclgrind", *_OPTIONS))
_PLANTED = ROOT / "tests" / "gpu" / "planted"


def run(ops: list[Op], takes_each_kernel: bool) -> Tally:
    # Some routes need sizes that take minutes to simulate.
    options = ("--only", "forms" if takes_each_kernel else "values", "--small", "--dtype", "f32")
    return finds_planted_faults() + gpu_devices.check(_DEVICE, ops, options, judge)


def reports_in(output: str) -> list[str]:
    """Oclgrind exits with 0 whatever it finds. Each report is a line, and details after tabs."""
    return re.findall(r"^\S.*\n(?:\t.*\n)+", output, re.MULTILINE)


def judge(name: str, output: str, status: int) -> Tally:
    tally = read_counts(name, output, status)
    if reports := reports_in(output):
        return tally + fail(f"{name}: Oclgrind reports:\n{reports[0]}")
    if not tally.failed and not re.search(r"^opencl\S* is .*Oclgrind", output, re.MULTILINE):
        return fail(f"{name}: it did not run on Oclgrind's device")
    return tally


def finds_planted_faults() -> Tally:
    """Another version of Oclgrind might word its reports so that all seems well."""
    total = Tally()
    for name, expected in (("race", "data race"), ("overrun", "Invalid write")):
        output = capture(["oclgrind-kernel", *_OPTIONS, f"{name}.sim"], _PLANTED).stdout
        is_found = any(expected in report for report in reports_in(output))
        total += Tally(passed=1) if is_found else fail(f"the planted {name} is missed:\n{output}")
    return total
