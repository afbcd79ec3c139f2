"""Times exported cases on PyTorch's kernels for a device, as tools/gpu_bench.py asks.

It answers each line of its input with one line: a case's folder with its figures as JSON, and an
empty line with PyTorch's version.
"""

from __future__ import annotations

import json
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


def figures_of(case: Case, device: str) -> str:
    job = aten.job(case, lambda function: function)
    agrees = case.error_against(job) <= TOLERANCE
    return json.dumps({"agrees": agrees, "peers_seconds": seconds_of(job, device)})


def main(device: str) -> None:
    torch.zeros(1, device=device)
    # Convolutions would round to TF32, and so compute less than halograd's do.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    for line in sys.stdin:
        folder = line.rstrip("\n")
        answer = figures_of(Case(Path(folder), device), device) if folder else torch.__version__
        torch.cuda.empty_cache()  # halograd's next case needs the memory.
        print(answer, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
