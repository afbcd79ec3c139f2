"""`./dev gpu --bundle`: the CUDA checks and the benchmark, for a machine with only a driver."""

from __future__ import annotations

import shutil
from pathlib import Path

from tools.build import build
from tools.gpu_packs import COMMAND, PACKS, targets
from tools.process import DevError, run_quietly
from tools.project import BUILD, ROOT

BENCHMARK = BUILD / "bench" / "halograd_device_bench"
MOST_BYTES = 50_000_000
_PEER = ("__init__", "aten", "case", "device", "results")


def write(folder: Path) -> bool:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise DevError(f"{folder}: is not an empty folder")
    build(*targets("cuda"), BENCHMARK.name, with_test_libraries=True)
    loaded = [
        pack.folder / f"{pack.target}{device}.hgpack"
        for pack in PACKS
        if pack.is_loaded
        for device in ("", ".cuda")
    ]
    for part, files in {
        ".": [ROOT / "tests" / "gpu" / "bundle" / "run"],
        "bin": [COMMAND, BENCHMARK],
        "lib": [BUILD / "halograd.cuda.hgpack"],
        "packs": loaded,
        "bench": [ROOT / "bench" / "__init__.py"],
        "bench/peers": [ROOT / "bench" / "peers" / f"{name}.py" for name in _PEER],
    }.items():
        (folder / part).mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copy(file, folder / part)
    # Not the packs, whose seals cover all their bytes.
    run_quietly(["strip", *(folder / "bin").iterdir()], "cannot strip the programs")
    print(f"{folder} has {require_small(folder) / 1e6:.1f} MB. On the GPU machine, start its `run`")
    return True


def require_small(folder: Path) -> int:
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    if size >= MOST_BYTES:
        raise DevError(
            f"{folder}: has {size / 1e6:.1f} MB, and must stay under {MOST_BYTES / 1e6:.0f}"
        )
    return size
