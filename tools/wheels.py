"""Python wheels, each in a cache folder of its own. No virtual environment is needed."""

from __future__ import annotations

import importlib.util
import sys
import sysconfig
from pathlib import Path

from tools import apt, cache, pins
from tools.process import DevError, run_quietly, say


def install(name: str, *options: str) -> Path:
    """The folder of a wheel whose contents do not depend on the version of Python."""
    version = pins.WHEELS[name]
    return cache.entry(
        f"{name}-{version}",
        lambda folder: pip_install(folder, [f"{name}=={version}"], "--no-deps", *options),
    )


def install_module(name: str, version: str) -> Path:
    """The folder to put on this interpreter's PYTHONPATH for a package and its dependencies."""
    return cache.entry(
        f"{name}-{version}-{sys.implementation.cache_tag}",
        lambda folder: pip_install(folder, [f"{name}=={version}"]),
    )


def pip_install(
    folder: Path, requirements: list[str], *options: str, python: Path = Path(sys.executable)
) -> None:
    say(f"Installing {', '.join(requirements)}")
    install_wheels = ["install", "--no-user", "--only-binary=:all:", "--target", str(folder)]
    pip = _pip() if python == Path(sys.executable) else ["-m", "pip"]
    run_quietly(
        [python, *pip, *install_wheels, *options, *requirements],
        f"cannot install {', '.join(requirements)}",
    )


def _pip() -> list[str]:
    """The interpreter's arguments that run pip, which can run from inside its own wheel."""
    if importlib.util.find_spec("pip"):
        return ["-m", "pip"]
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    wheel = next(bundled.glob("pip-*.whl"), None) or _debian_pip_wheel()
    return [str(wheel / "pip")]


def _debian_pip_wheel() -> Path:
    try:
        folder = cache.entry("pip", lambda folder: apt.unpack("python3-pip-whl", folder))
    except DevError as error:
        raise DevError(f"{sys.executable} has no pip; please install it ({error})") from error
    return next(folder.rglob("pip-*.whl"))
