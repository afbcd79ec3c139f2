"""`python -m halograd.tune`: the autotuner, for a file of ops that halograd.load builds."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from halograd import _native
from halograd._build import BuildError, build_pack

__all__: list[str] = []

_OPTIONS = """\
The other words are those of `halograd tune`: calls such as my_op 'input=f32[4096,768]', and
--shapes FILE, --seconds N, --any-op, --any-shape and --cold."""


def _main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m halograd.tune", description=__doc__, epilog=_OPTIONS, allow_abbrev=False
    )
    parser.add_argument("source", type=Path, help="the C++ file of the ops")
    parser.add_argument("--table", type=Path, required=True, help="for halograd.load's `tuning`")
    parser.add_argument("--device", default="cpu", help="cpu, cuda, or such as cuda:1")
    given, words = parser.parse_known_args()
    try:
        source = given.source.resolve(strict=True)
        if not given.table.exists():
            given.table.touch()
        with tempfile.TemporaryDirectory() as folder:
            device = "cuda" if given.device.startswith("cuda") else None
            print(f"Building {given.source}", file=sys.stderr)
            pack = str(build_pack(source, Path(folder), given.table.resolve(), device))
            _native.load_pack(pack)
            return _native.tune(
                [*words, "--table", str(given.table), "--device", given.device], pack
            )
    except (BuildError, OSError, RuntimeError, ValueError) as error:
        print(f"halograd: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(_main())
