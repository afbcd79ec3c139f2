"""Compiles and links an exported library with the system's C++ compiler and binutils."""

from __future__ import annotations

import concurrent.futures
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from halograd._build import SDK, BuildError
from halograd._pack_cache import digest
from halograd.torch._compile import cache
from halograd.torch._compile.compiler import Compiler, run_compiler

# By the names of export's targets: what the compiler calls them.
TARGETS = {"host": "host", "portable": "portable", "aarch64": "arm-64-linux"}

# The folders of the runtime that a model needs, and what each is optimized for.
_RUNTIME = {
    **dict.fromkeys(("runtime/plan", "runtime/compiled", "runtime/base"), "-O2"),
    **dict.fromkeys(
        ("runtime/model", "runtime/shapes", "runtime/device", "runtime/packs", "runtime/tensor"),
        "-Os",
    ),
}
_FLAGS = (
    *("-std=c++20", "-fPIC", "-DNDEBUG", "-fvisibility=hidden", "-fvisibility-inlines-hidden"),
    *("-ffunction-sections", "-fdata-sections", "-Isdk", "-Isdk/runtime/include"),
)
# The headers and the names of thousands of sections would take a third of the archive.
_ONE_SECTION_OF_EACH_KIND = """SECTIONS {
  .text 0 : { *(.text .text.*) }
  .rodata 0 : { *(.rodata .rodata.*) }
  .gcc_except_table 0 : { *(.gcc_except_table .gcc_except_table.*) }
  .data.rel.ro 0 : { *(.data.rel.ro .data.rel.ro.*) }
  .bss 0 : { *(.bss .bss.*) }
}"""


class Toolchain:
    """It works in `folder`, under names of its own, so no path of the user's meets a tool."""

    def __init__(self, target: str, folder: Path) -> None:
        self._folder = folder
        (folder / "sdk").symlink_to(SDK)
        is_cross = target == "aarch64" and platform.machine() != "aarch64"
        variable, usual = ("CXX_AARCH64", "aarch64-linux-gnu-g++") if is_cross else ("CXX", "c++")
        self._cxx = shlex.split(os.environ.get(variable) or usual)
        if not shutil.which(self._cxx[0]):
            raise BuildError(
                f"export: target: {target} needs the C++20 compiler {self._cxx[0]}, "
                f"or another in {variable}"
            )
        self._version = self._run([*self._cxx, "--version"]) + self._run(
            [*self._cxx, "-dumpmachine"]
        )
        # The linker would keep such symbols global.
        self._flags = [*_FLAGS, *["-fno-gnu-unique"] * ("clang" not in self._version)]

    def _run(self, command: Sequence[str]) -> str:
        done = subprocess.run(
            command,
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode != 0:
            raise BuildError(f"export: {command[0]} fails:\n{done.stderr.strip()}")
        return done.stdout

    def _tool(self, name: str) -> str:
        return self._run([*self._cxx, f"-print-prog-name={name}"]).strip()

    def _cached(self, name: str, key: Sequence[bytes], make: Callable[[], None]) -> str:
        entry = digest(
            [name.encode(), repr((self._cxx, self._version, self._flags)).encode(), *key]
        )
        if (content := cache.read(entry)) is not None:
            (self._folder / name).write_bytes(content)
        else:
            make()
            cache.write(entry, (self._folder / name).read_bytes())
        return name

    def _compile(self, source: str, optimization: str) -> None:
        self._run(
            [*self._cxx, *self._flags, optimization, "-c", f"{source}.cpp", "-o", f"{source}.o"]
        )

    def _merge(self, name: str, objects: Sequence[str], *options: str) -> None:
        (self._folder / f"{name}.list").write_text("\n".join(objects))
        self._run([*self._cxx, "-r", "-nostdlib", *options, "-o", name, f"@{name}.list"])

    def _runtime_part(self, part: str, sources: bytes) -> str:
        stem = part.replace("/", "_")
        files = [f"{part}/{path.name}" for path in sorted((SDK / part).glob("*.cpp"))]
        files += ["ops/ir/math_functions.cpp"] * (part == "runtime/shapes")
        (self._folder / f"{stem}.cpp").write_text("".join(f'#include "{file}"\n' for file in files))
        return self._cached(f"{stem}.o", [sources], lambda: self._compile(stem, _RUNTIME[part]))

    def _copy_kernels(self, compiler: Compiler) -> str:
        def make() -> None:
            words = [
                "--emit",
                "copies",
                "--name",
                "copy_kernels",
                "--output",
                "./copies",
                "--target",
                compiler.processors,
            ]
            with run_compiler(words) as made:
                shutil.copy(made / "copies.cpp", self._folder / "copy_tables.cpp")
                objects = [
                    Path(shutil.copy(path, self._folder)).name
                    for path in sorted(made.glob("*/*.o"))
                ]
            self._compile("copy_tables", "-Os")
            self._merge("copies.o", ["copy_tables.o", *objects])

        return self._cached("copies.o", [compiler.version, compiler.processors.encode()], make)

    def start_runtime(
        self, compiler: Compiler, pool: concurrent.futures.Executor
    ) -> list[concurrent.futures.Future[str]]:
        """Each gives the name of an object."""
        folders = [SDK / "runtime", SDK / "ops"]
        walk = (entry for folder in folders for entry in os.walk(folder, followlinks=True))
        files = sorted(Path(folder, name) for folder, _, names in walk for name in names)
        sources = digest(file.read_bytes() for file in files).encode()
        parts = [pool.submit(self._runtime_part, part, sources) for part in _RUNTIME]
        return [*parts, pool.submit(self._copy_kernels, compiler)]

    def _strip(self, name: str, functions: Collection[str]) -> None:
        """Relocations hold on to local symbols, whose names would take a tenth of the archive."""
        lines = self._run([self._tool("nm"), "--defined-only", "-P", name]).splitlines()
        local = sorted({line.split()[0] for line in lines}.difference(functions))
        short = "".join(f"{symbol} hg.{index}\n" for index, symbol in enumerate(local))
        (self._folder / "renamed").write_text(short)
        options = ["--strip-unneeded", "--remove-section=.comment", "--redefine-syms=renamed"]
        self._run([self._tool("objcopy"), *options, name])

    def link(
        self,
        name: str,
        functions: Sequence[str],
        runtime: Sequence[str],
        kernels: Mapping[str, bytes],
    ) -> list[Path]:
        """Of library.cpp. Only the `functions` stay visible, in the archive too."""
        for symbol, code in kernels.items():
            (self._folder / f"{symbol}.o").write_bytes(code)
        self._compile("library", "-Os")
        objects = ["library.o", *runtime, *(f"{symbol}.o" for symbol in kernels)]
        roots = [f"-Wl,-u,{function}" for function in functions]
        self._merge(
            "needed.o", objects, "-Wl,--gc-sections", "-Wl,--force-group-allocation", *roots
        )
        (self._folder / "sections").write_text(_ONE_SECTION_OF_EACH_KIND)
        self._merge("whole.o", ["needed.o"], "-Wl,-T,sections")
        self._run(
            [self._tool("objcopy"), *(f"--keep-global-symbol={f}" for f in functions), "whole.o"]
        )
        self._strip("whole.o", functions)
        self._run([self._tool("ar"), "rcsD", f"lib{name}.a", "whole.o"])
        # The pool's threads run its code until the process ends, so dlclose() must leave it mapped.
        options = [
            "-s",
            "-pthread",
            "-Wl,-z,nodelete",
            "-Wl,-z,noexecstack",
            "-Wl,--no-undefined",
            f"-Wl,-soname,lib{name}.so",
        ]
        self._run([*self._cxx, "-shared", *options, "-o", f"lib{name}.so", "whole.o", "-ldl"])
        return [self._folder / f"lib{name}.{suffix}" for suffix in ("a", "so")]
