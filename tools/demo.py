"""`./dev demo`: trains the example network."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from tools import dataset
from tools.build import build
from tools.process import Command, DevError, say, succeeds
from tools.project import BUILD


def run(epochs: int | None, data: Path | None, device: str = "cpu") -> bool:
    command = [str(BUILD / "bin" / _program_for(device)), "--device", device]
    if epochs is not None:
        command += ["--epochs", str(epochs)]
    if data is not None:
        return _train_on_folder(command, data.resolve(), device)
    try:
        command += ["--data", str(dataset.fetch())]
    except DevError as error:
        say(f"warning: {error}")
    _build_for(device)
    return succeeds(command)


def _program_for(device: str) -> str:
    """The small one takes only its own ops to build, but a device's pack is the whole library's."""
    return "fashion_mnist_small" if device == "cpu" else "fashion_mnist"


def _build_for(device: str) -> None:
    build(_program_for(device))
    kind = device.partition(":")[0]
    if kind in ("cuda", "opencl"):
        build(f"halograd_library_{kind}_pack")


def _train_on_folder(command: Command, folder: Path, device: str) -> bool:
    with tempfile.TemporaryDirectory() as unpacked:
        origins = dataset.unpack(folder, Path(unpacked))
        _build_for(device)
        result = subprocess.run(
            [*command, "--data", unpacked], stderr=subprocess.PIPE, text=True, check=False
        )
    # An error must name the user's file, not its temporary copy.
    errors = result.stderr
    for name, origin in origins.items():
        errors = errors.replace(f"{unpacked}/{name}", str(origin))
    sys.stderr.write(errors)
    return result.returncode == 0
