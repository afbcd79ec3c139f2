"""Times an exported case on PyTorch's kernels for a device, as halograd_device_bench asks.

It prints the seconds of one run, and 1 if halograd's results agree with PyTorch's or else 0.
With no folder, it only succeeds if PyTorch can use the device.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path
from statistics import median

import torch

from bench.peers import aten
from bench.peers.case import Case, Job
from bench.peers.results import TOLERANCE

_SHORTEST_SAMPLE = 0.02


def seconds_of(job: Job, device: str) -> float:
    """The same method as for halograd, in device_main.cpp."""

    def sample(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            job()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start

    sample(1)
    runs = 1
    while sample(runs) < _SHORTEST_SAMPLE:
        runs *= 2
    return median(sample(runs) / runs for _ in range(5))


def main(device: str, folder: str | None = None) -> None:
    torch.zeros(1, device=device)
    if folder is None:
        return
    # Convolutions would round to TF32, and so compute less than halograd's do.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    case = Case(Path(folder), device)
    job = aten.job(case, lambda function: function)
    agrees = case.error_against(job) <= TOLERANCE
    print(seconds_of(job, device), int(agrees))


if __name__ == "__main__":
    main(*sys.argv[1:])
