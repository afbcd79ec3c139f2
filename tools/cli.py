"""The command line of `./dev`."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from tools import bench, cache, demo, gpu, lint, manylinux, op_table, search, testing, tune
from tools.build import build
from tools.process import DevError, say


def main(words: list[str]) -> int:
    # argparse cannot pass on words that start with an option.
    arguments = _parser().parse_args(["tune"] if words[:1] == ["tune"] else words)
    arguments.words = words[1:]
    try:
        _check_cache_path()
        return 0 if arguments.run(arguments) else 1
    except (DevError, OSError) as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


def _check_cache_path() -> None:
    """CMake splits a path at a semicolon, the linker at a comma, and PATH at a colon."""
    if unsafe := re.search("[,;:]", str(cache.root())):
        raise DevError(
            f"the build tools do not take the character '{unsafe[0]}' in the cache's path "
            f"{cache.root()}; set XDG_CACHE_HOME to another folder"
        )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev", description="Each verb installs what it needs into ~/.cache/halograd."
    )
    verbs = parser.add_subparsers(required=True, dest="verb")

    verb = verbs.add_parser("build", help="build the library and the command in build/")
    verb.set_defaults(run=_build)

    verb = verbs.add_parser("demo", help="train a small network on Fashion-MNIST")
    verb.add_argument("--epochs", type=_positive, metavar="N", help="2 by default")
    verb.add_argument("--data", type=Path, metavar="DIR", help="IDX files, or torchvision's root")
    verb.add_argument("--device", default="cpu", metavar="D", help="cpu, cuda or opencl")
    verb.set_defaults(run=lambda given: demo.run(given.epochs, given.data, given.device))

    verb = verbs.add_parser("test", help="build everything, and run the quick suite")
    verb.add_argument("--full", action="store_true", help="the sweeps and the slow tests too")
    verb.add_argument("part", nargs="?", choices=testing.PARTS, help="run only this part")
    verb.add_argument(
        "options", nargs=argparse.REMAINDER, help="for the part's runner: unittest, ctest or pytest"
    )
    verb.set_defaults(run=lambda given: testing.run(given.part, given.options, given.full))

    verb = verbs.add_parser("gpu", help="run the GPU checks that this machine allows")
    gpu.add_arguments(verb)
    verb.set_defaults(run=gpu.run)

    verb = verbs.add_parser("search", help="search for faults for longer than the tests do")
    search.add_arguments(verb, _positive)

    verb = verbs.add_parser("python", help="run a script with PyTorch and the built package")
    verb.add_argument(
        "script", type=Path, metavar="SCRIPT", help="a requirements.txt beside it gets installed"
    )
    verb.add_argument("options", nargs=argparse.REMAINDER, help="for the script")
    verb.set_defaults(run=_python)

    verb = verbs.add_parser("lint", help="run the format checks, linters and type checker")
    verb.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="check only these")
    verb.set_defaults(run=lambda given: lint.run(given.paths))

    verb = verbs.add_parser("bench", help="time halograd beside PyTorch")
    bench.add_arguments(verb, _positive)
    verb.set_defaults(run=bench.run)

    verb = verbs.add_parser("tune", help="search for faster schedules; see ./dev tune --help")
    verb.set_defaults(run=lambda given: tune.run(given.words))

    verb = verbs.add_parser("wheel", help="build a manylinux wheel in dist/, and try it")
    verb.set_defaults(run=lambda _: manylinux.run())

    verb = verbs.add_parser("op-table", help="write docs/ops.md from the registry")
    verb.set_defaults(run=lambda _: op_table.run())
    return parser


def _build(_: argparse.Namespace) -> bool:
    build("runtime/all", "halograd_cli")
    return True


def _python(given: argparse.Namespace) -> bool:
    if not given.script.is_file():
        raise DevError(f"{given.script}: is not a file")
    listed = given.script.with_name("requirements.txt")
    lines = listed.read_text().splitlines() if listed.exists() else []
    requirements = [text for line in lines if (text := line.partition("#")[0].strip())]
    return testing.run_python([str(given.script.resolve()), *given.options], requirements)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number from 1 up, not '{text}'")
    return int(text)
