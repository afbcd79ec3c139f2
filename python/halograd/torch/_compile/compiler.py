"""Runs the compiler, which is a program of its own, so no thread of this process is ever forked."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from halograd import _native
from halograd._build import SDK, BuildError, package_folder
from halograd._pack_cache import digest, processor
from halograd.torch._compile import cache
from halograd.torch._compile.definition import Definition

INSTALL = 'Install what it needs with: pip install "halograd[compile]"'
_PROGRAM = SDK / "lib" / "halograd_compile"
_SECONDS_BETWEEN_REPORTS = 0.25


class Kernel(NamedTuple):
    entry: int
    isa: int
    pattern: str
    symbol: str


class Offer(NamedTuple):
    refusal: str
    descriptor: bytes
    kernels: Sequence[Kernel]

    @property
    def entries(self) -> int:
        """The length of its table of kernels."""
        return 1 + max((kernel.entry for kernel in self.kernels), default=0)


@functools.cache
def _version() -> bytes:
    return digest([(SDK / "lib" / "libhalograd_compiler.so").read_bytes(), *processor()]).encode()


def _environment() -> dict[str, str]:
    variables = {
        name: value for name, value in os.environ.items() if name != "HALOGRAD_KERNEL_CACHE"
    }
    root = os.environ.get("Halide_ROOT")  # noqa: SIM112
    folders: Sequence[Path | None] = (
        [Path(root), *Path(root).parents[:3]] if root else [package_folder("halide")]
    )
    libraries = [path.parent for f in folders if f for path in f.glob("lib*/libHalide.so")]
    paths = [*map(str, libraries[:1]), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return {**variables, "LD_LIBRARY_PATH": os.pathsep.join(paths)}


@contextlib.contextmanager
def run_compiler(words: Sequence[str], order: Any = None, kernels: int = 0) -> Iterator[Path]:
    """Gives the folder that it has run in. It shows progress on so many `kernels`."""
    with tempfile.TemporaryDirectory(prefix="halograd") as name:
        folder = Path(name)
        if order:
            (folder / "order").write_bytes(_native.pack_order(order))
        with (folder / "log").open("w+", errors="replace") as log:
            child = subprocess.Popen(
                [_PROGRAM, *words],
                cwd=folder,
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            try:
                _wait(child, folder, kernels if sys.stderr and sys.stderr.isatty() else 0)
            finally:
                child.terminate()
                child.wait()
            log.seek(0)
            said = log.read().strip()
        if child.returncode != 0:
            raise BuildError(
                f"{said}\n{INSTALL}" if "libHalide" in said else said or "the compiler crashes"
            )
        if said:
            warnings.warn(said, stacklevel=1)
        yield folder


def _wait(child: subprocess.Popen[bytes], folder: Path, kernels: int) -> None:
    while kernels and child.poll() is None:
        done = sum(".partial" not in path.name for path in folder.glob("*.o"))
        print(
            f"\rhalograd: compiled {done} of {kernels} kernels", end="", file=sys.stderr, flush=True
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_SECONDS_BETWEEN_REPORTS)
    child.wait()
    if kernels:
        print("\r\033[K", end="", file=sys.stderr, flush=True)


class Compiler:
    """`places` name what an op was made for, in case it fails."""

    def __init__(self, processors: str = "host", tuning: Path | None = None) -> None:
        self.processors, self.version = processors, _version()
        self._tables = [SDK / "schedules" / "tuning" / "cpu.txt", *filter(None, [tuning])]
        contents = [table.read_bytes() for table in self._tables]
        self._key = digest([_version(), processors.encode(), *contents]).encode()
        self._offers: dict[Definition, Offer] = {}

    def _order(self, ops: Mapping[Definition, Sequence[Kernel]]) -> Any:
        records = [
            (
                op.descriptor,
                op.has_vjp,
                op.takes_narrow_dtypes,
                [(k.entry, k.isa, k.symbol.encode()) for k in kernels],
            )
            for op, kernels in ops.items()
        ]
        return (
            self.processors.encode(),
            [os.fsencode(t.absolute()) for t in self._tables],
            b".",
            records,
        )

    def offers(self, places: Mapping[Definition, str]) -> dict[Definition, Offer]:
        keys = {
            op: digest([self._key, op.descriptor, bytes([op.has_vjp, op.takes_narrow_dtypes])])
            for op in places
            if op not in self._offers
        }
        found = {op: cache.read(key) for op, key in keys.items()}
        if missing := [op for op, offer in found.items() if offer is None]:
            order = self._order(dict.fromkeys(missing, ()))
            with run_compiler(["--emit", "offers", "--input", "order"], order) as folder:
                for index, op in enumerate(missing):
                    found[op] = _result(folder / f"{index}.offer", keys[op], places[op])
            cache.trim()
        for op, packed in found.items():
            assert packed is not None
            refusal, descriptor, kernels = _native.unpack_offer(packed)
            named = [
                Kernel(entry, isa, pattern.decode(), "hgk_" + digest([_version(), identity]))
                for entry, isa, pattern, identity in kernels
            ]
            self._offers[op] = Offer(refusal.decode(errors="replace"), descriptor, named)
        return {op: self._offers[op] for op in places}

    def objects(
        self, wanted: Mapping[Definition, Sequence[Kernel]], places: Mapping[Definition, str]
    ) -> dict[str, bytes]:
        """By their symbols."""
        owners = {
            kernel.symbol: (op, kernel) for op, kernels in wanted.items() for kernel in kernels
        }
        found = {symbol: code for symbol in owners if (code := cache.read(symbol)) is not None}
        missing: dict[Definition, list[Kernel]] = {}
        for op, kernel in (owner for symbol, owner in owners.items() if symbol not in found):
            missing.setdefault(op, []).append(kernel)
        if missing:
            words, count = ["--emit", "ordered", "--input", "order"], len(owners) - len(found)
            with run_compiler(words, self._order(missing), count) as folder:
                for symbol in [symbol for symbol in owners if symbol not in found]:
                    found[symbol] = _result(
                        folder / f"{symbol}.o", symbol, places[owners[symbol][0]]
                    )
            cache.trim()
        return found


def _result(path: Path, key: str, place: str) -> bytes:
    if not path.exists():
        said = path.with_suffix(".error").read_text(errors="replace").strip()
        raise BuildError(f"the kernel for {place} does not compile: {said}")
    cache.write(key, content := path.read_bytes())
    return content
