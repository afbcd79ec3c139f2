"""The Python that has PyTorch, for the tests and the benchmarks."""

from __future__ import annotations

import hashlib
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tools import cache, conda, pins, wheels
from tools.process import DevError, run_quietly, say


@dataclass(frozen=True)
class Environment:
    python: Path
    modules: tuple[Path, ...] = ()
    conda_prefix: Path | None = None

    def with_modules(self, *folders: Path) -> Environment:
        return replace(self, modules=(*folders, *self.modules))

    def with_packages(self, name: str, requirements: list[str]) -> Environment:
        """Installs them beside the environment, which other clones may be using."""
        digest = hashlib.sha256(repr(requirements).encode()).hexdigest()[:8]
        folder = cache.entry(
            f"{name}-{digest}-{_tag_of(self.python)}",
            lambda to: wheels.pip_install(to, requirements, python=self.python),
        )
        return replace(self, modules=(*self.modules, folder))

    def variables(self) -> dict[str, str]:
        return {"PYTHONPATH": os.pathsep.join(map(str, self.modules))}


def environment() -> Environment:
    """conda-forge's build where possible: PyPI's brings gigabytes of CUDA libraries."""
    if found := _from_conda(pins.PYTORCH):
        return found
    if sys.version_info < (3, 10):
        raise DevError("PyTorch needs Python 3.10 or newer, or micromamba, mamba or conda on PATH")
    return _from_pip(pins.PYTORCH, Path(sys.executable))


def other_version(version: str) -> Environment:
    """With the same version of Python, so that the built extension loads."""
    usual = environment()
    # conda-forge has nothing newer than the usual version.
    found = usual.conda_prefix and version != pins.NEWEST_PYTORCH and _from_conda(version)
    return found or _from_pip(version, usual.python)


def _from_conda(version: str) -> Environment | None:
    if not conda.find_tool():
        return None
    packages = (f"pytorch-cpu={version}", f"python={pins.PYTHON}", "numpy", "pip")
    try:
        prefix = cache.entry(f"pytorch-{version}", lambda to: conda.create(to, *packages))
    except DevError as error:
        say(f"{error}\nTrying pip instead.")
        return None
    return Environment(prefix / "bin" / "python", conda_prefix=prefix)


def _from_pip(version: str, python: Path) -> Environment:
    requirements = [f"torch=={version}", "numpy"]
    modules = cache.entry(
        f"torch-{version}-{_tag_of(python)}",
        lambda to: wheels.pip_install(to, requirements, "--no-compile", python=python),
    )
    return Environment(python, (modules,))


def _tag_of(python: Path) -> str:
    ask = "import sys; print(sys.implementation.cache_tag)"
    return run_quietly([python, "-c", ask], f"cannot run {python}").strip()
