"""A network's first call and its peak memory, which each need a process of their own.

Run it as `python -m bench.peers.costs NETWORK USE WAY`. USE is 1 or step. WAY is `none`, a backend
of torch.compile, or `exported`.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch._inductor.config

import halograd.torch
from bench.peers import published, whole
from bench.peers.case import Job
from bench.peers.exported import Exported

_STEPS = 4


def _megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) / 1e3 if found else 0


def _job(network: str, use: str, way: str) -> Job:
    torch._dynamo.config.allow_rnn = True
    torch._inductor.config.freezing = use != "step"
    make = torch.compiler.disable if way == "none" else torch.compile(backend=way)
    if use == "step":
        return whole.step_job(*whole.training_model(network), make)
    make_model, make_inputs = published.NETWORKS[network]
    model, x = make(make_model().eval()), make_inputs(1)
    return torch.no_grad()(lambda: [published.first(model(x))])  # type: ignore[no-any-return]


def _exported_peak(network: str) -> float:
    """What the library adds to a process that has only the batch."""
    with tempfile.TemporaryDirectory() as folder:
        model, x = whole.training_model(network)
        optimizer = whole.new_optimizer(model)
        halograd.torch.export(model, (x,), folder, optimizer=optimizer, max_grad_norm=1)
        torch.save(x, Path(folder, "batch"))
        command = [sys.executable, "-m", "bench.peers.costs", folder]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)


def _peak_of(job: Job) -> float:
    Path("/proc/self/clear_refs").write_text("5")
    for _ in range(_STEPS):
        job()
    return _megabytes("VmHWM")


def main(words: list[str]) -> None:
    if len(words) == 1:
        x = torch.load(Path(words[0], "batch"))
        before = _megabytes("VmRSS") - x.nbytes / 1e6
        print(_peak_of(Exported(Path(words[0])).job("step", [x])) - before)
    elif words[2] == "exported":
        print(f"peak {_exported_peak(words[0]):.0f} MB")
    else:
        job, start = _job(*words), time.perf_counter()
        job()
        print(f"first call {time.perf_counter() - start:.1f} s, peak {_peak_of(job):.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1:])
