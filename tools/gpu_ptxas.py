"""Assembles the CUDA kernels with NVIDIA's ptxas, and fails on spills."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import cache, conda, pins
from tools.gpu_tally import Tally, excerpt, fail
from tools.process import capture, cpu_count, run_quietly

ARCHITECTURES = ("sm_80", "sm_90")


def find() -> Path:
    installed = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")
    if installed:
        return Path(installed)
    package = f"cuda-nvcc-tools={pins.PTXAS}"
    prefix = cache.entry(f"ptxas-{pins.PTXAS}", lambda to: conda.create(to, package))
    return prefix / "bin" / "ptxas"


def assemble(ptxas: Path, sources: list[Path], passes: Path) -> Tally:
    """Counts each kernel once for each architecture. `passes` remembers what has passed."""
    version = run_quietly([ptxas, "--version"], f"cannot run {ptxas}")
    passes.mkdir(parents=True, exist_ok=True)

    def fault_of(job: tuple[Path, str]) -> str | None:
        source, architecture = job
        key = hashlib.sha256((version + architecture).encode() + source.read_bytes()).hexdigest()
        if (passes / key).exists():
            return None
        result = capture([ptxas, f"-arch={architecture}", "-v", "-o", os.devnull, source])
        if fault := fault_in(result.stdout, result.returncode):
            return f"{source} for {architecture}: {fault}"
        (passes / key).touch()
        return None

    jobs = [(source, architecture) for source in sources for architecture in ARCHITECTURES]
    with ThreadPoolExecutor(cpu_count()) as pool:
        faults = pool.map(fault_of, jobs)
        return sum((fail(fault) if fault else Tally(passed=1) for fault in faults), Tally())


def fault_in(output: str, status: int) -> str | None:
    spills = re.findall(r"(\d+) bytes spill (?:stores|loads)", output)
    if status != 0 or not spills:
        return f"it does not assemble\n{excerpt(output)}"
    most = max(map(int, spills))
    return f"it spills {most} bytes" if most else None
