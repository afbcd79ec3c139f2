"""The real and simulated devices that `halograd check` can run on."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tools import cache
from tools.gpu_packs import Op
from tools.gpu_tally import Tally, read_counts
from tools.process import DevError, capture, cpu_count
from tools.project import BUILD

DOUBLE = BUILD / "tests" / "gpu" / "driver_double"
DOUBLES_NAME = "No GPU"


@dataclass(frozen=True)
class Device:
    kind: str
    variables: Mapping[str, str] = field(default_factory=dict)
    launcher: Sequence[str] = ()


def opencl() -> Device:
    return Device("opencl", {"POCL_CACHE_DIR": str(cache.root() / "pocl")})


def opencl_for_checks(is_optimized: bool) -> Device:
    """PoCL takes six times as long to compile a kernel with barriers if it optimizes."""
    # The processes already fill the cores.
    variables = dict.fromkeys(("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"), "1")
    if not is_optimized:
        variables["POCL_EXTRA_BUILD_FLAGS"] = "-cl-opt-disable"
    # Unoptimized, each value of each work item has its own place on the stack.
    launcher = ("prlimit", f"--stack={64 << 20}:")
    return Device("opencl", {**opencl().variables, **variables}, launcher)


def interpreter() -> Device:
    """With no cache of device memory, each tensor has bounds of its own, and starts as NaNs."""
    folders = filter(None, [str(DOUBLE), os.environ.get("LD_LIBRARY_PATH")])
    variables = {"LD_LIBRARY_PATH": os.pathsep.join(folders), "HALOGRAD_DEVICE_CACHE": "0"}
    return Device("cuda", variables)


def why_no_opencl() -> str | None:
    count = ctypes.c_uint()
    try:
        ctypes.CDLL("libOpenCL.so.1").clGetPlatformIDs(0, None, ctypes.byref(count))
    except OSError:
        return "there is no libOpenCL.so.1; Debian's pocl-opencl-icd brings it"
    return None if count.value else "OpenCL has no platform; Debian's pocl-opencl-icd is one"


def nvidia_device_name() -> str:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DevError("there is no NVIDIA driver") from None
    name = ctypes.create_string_buffer(256)
    if driver.cuInit(0) != 0 or driver.cuDeviceGetName(name, len(name), 0) != 0:
        raise DevError("NVIDIA's driver finds no GPU")
    return name.value.decode()


def why_no_nvidia_gpu() -> str | None:
    try:
        is_double = nvidia_device_name().startswith(DOUBLES_NAME)
    except DevError as error:
        return str(error)
    return "libcuda.so.1 is the test double" if is_double else None


def show_faults(output: str) -> None:
    """Those in the output of `halograd check`."""
    for passage in re.findall(r"^(?:FAILED|SKIPPED) .*(?:\n  .*)*", output, re.MULTILINE):
        print(passage, flush=True)


def check(
    device: Device,
    ops: list[Op],
    options: Sequence[str] = (),
    judge: Callable[[str, str, int], Tally] = read_counts,
) -> Tally:
    """A process for each op, so that a crash or a spoiled context fails that op alone."""
    variables = {**device.variables, "HALOGRAD_NUM_THREADS": "1"}

    def run(op: Op) -> tuple[str, int]:
        result = capture([*device.launcher, *op.check_command(device.kind, options)], env=variables)
        return result.stdout, result.returncode

    total = Tally()
    with ThreadPoolExecutor(cpu_count()) as pool:
        for op, (output, status) in zip(ops, pool.map(run, ops)):
            if op is ops[0] and (
                found := re.search(rf"^{device.kind}\S* is .*", output, re.MULTILINE)
            ):
                print(found[0], flush=True)
            show_faults(output)
            total += judge(op.name, output, status)
    return total
