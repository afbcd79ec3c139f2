"""`./dev wheel`: builds a portable wheel, has auditwheel tag it, and tries it as a user would."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from tools import pins, pytorch, toolchain
from tools.process import Command, say, succeeds
from tools.project import ROOT

_WORK = ROOT / "build-wheel"
_DIST = ROOT / "dist"


def run() -> bool:
    auditor = pytorch.environment().with_packages("auditwheel", pins.WHEEL_AUDIT)
    raw, tagged = _WORK / "raw", _WORK / "tagged"
    for folder in (raw, tagged):
        shutil.rmtree(folder, ignore_errors=True)
    build: Command = [auditor.python, "-m", "pip", "wheel", "--no-deps", "--verbose", "-w", raw]
    settings = {"HALOGRAD_TARGET": "portable", "Halide_ROOT": str(toolchain.halide_package())}
    if not succeeds([*build, f"--config-settings=build-dir={_WORK / 'tree'}", "."], settings):
        return False
    path = os.pathsep.join([str(auditor.modules[-1] / "bin"), os.environ.get("PATH", os.defpath)])
    # Halide's own wheel brings that library, and only the extras need it.
    repair: Command = [auditor.python, "-m", "auditwheel", "repair", "--exclude=libHalide.so*"]
    if not succeeds([*repair, "-w", tagged, *raw.iterdir()], auditor.variables() | {"PATH": path}):
        return False
    (wheel,) = tagged.iterdir()
    if not _works(auditor.python, wheel):
        return False
    _DIST.mkdir(exist_ok=True)
    say(f"Wrote {shutil.copy(wheel, _DIST)}")
    return True


def _works(python: Path, wheel: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        own = Path(folder, "bin", "python")
        # With no PATH there is no compiler.
        bare: Command = ["env", "-i", "PATH=", f"XDG_CACHE_HOME={folder}", own, "-I"]
        check = ROOT / "tests" / "build" / "installed_wheel.py"
        steps: list[Command] = [
            [python, "-m", "venv", folder],
            [own, "-m", "pip", "install", "--quiet", wheel],
            [*bare, check, "base"],
            [own, "-m", "pip", "install", "--quiet", "--no-compile", f"{wheel}[compile]"],
            [*bare, check, "compile"],
            ["env", "-u", "Halide_ROOT", f"XDG_CACHE_HOME={folder}", own, "-I", check, "export"],
        ]
        return all(map(succeeds, steps))
