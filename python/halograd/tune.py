"""`python -m halograd.tune`: the autotuner, for a file of ops that halograd.load builds."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from halograd import _native
from halograd._build import BuildError, build_pack

__all__: list[str] = []

_CALLS = "The other words are calls, as for `halograd tune`: my_op 'input=f32[4096,768]'"


def _main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m halograd.tune", description=__doc__, epilog=_CALLS, allow_abbrev=False
    )
    parser.add_argument("source", type=Path, help="the C++ file of the ops")
    parser.add_argument("--table", type=Path, required=True, help="for halograd.load's `tuning`")
    parser.add_argument("--device", default="cpu", help="cpu, cuda, or such as cuda:1")
    parser.add_argument("--shapes", action="append", default=[], help="a file of calls")
    parser.add_argument("--seconds", type=int, default=60, help="the whole budget")
    parser.add_argument("--any-op", action="store_true", help="write rows for all ops")
    parser.add_argument("--any-shape", action="store_true", help="write rows for all shapes")
    parser.add_argument("--cold", action="store_true", help="take no hints")
    given, words = parser.parse_known_args()
    try:
        source = given.source.resolve(strict=True)
        if not given.table.exists():
            given.table.touch()
        with tempfile.TemporaryDirectory() as folder:
            device = "cuda" if given.device.startswith("cuda") else None
            print(f"Building {given.source}", file=sys.stderr)
            pack = str(build_pack(source, Path(folder), given.table.resolve(), device))
            _native.load_pack(pack, "", "")
            options = _native.TuneOptions()
            options.calls, options.packs, options.table = words, [pack], str(given.table)
            options.seconds = min(max(given.seconds, 0), sys.maxsize)
            for name in ("shapes", "device", "any_op", "any_shape", "cold"):
                setattr(options, name, getattr(given, name))
            return _native.tune(options)
    except (BuildError, OSError, RuntimeError, ValueError) as error:
        print(f"halograd: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(_main())
