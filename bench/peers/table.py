"""The results as Markdown tables. That of the cases can be printed a row at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import geometric_mean, median

from bench.peers.groups import OF_PROGRAMS, SUMMARIES
from bench.peers.results import (
    ACCELERATED,
    BACKEND,
    COMPILED,
    EAGER,
    EXPORTED,
    ONNX,
    OPENBLAS,
    OURS,
    Growth,
    Result,
    Run,
)

_OF_OPS = (OURS, ACCELERATED, EAGER, COMPILED, OPENBLAS)
_OF_PROGRAMS = (BACKEND, EXPORTED, EAGER, COMPILED, ONNX)
_WIDTHS = (10, 10, 10, 10, 10, 17, 17, 8, 5)


def contenders_of(group: str) -> Sequence[str]:
    """The first two are halograd's."""
    return _OF_PROGRAMS if group in OF_PROGRAMS else _OF_OPS


def header(group: str, name_width: int) -> str:
    names = contenders_of(group)
    titles = (*names, *(f"{way} ratio" for way in names[:2]), "of limit", "error")
    rule = ["-" * (width - 1) + ":" for width in _WIDTHS]
    return _line("case", name_width, titles) + "\n" + _line("-" * name_width, 0, rule)


def row(result: Result, name_width: int) -> str:
    times, limit, names = result.times, result.seconds_at_limit, contenders_of(result.group)
    cells = [_duration(median(times[name])) if name in times else "" for name in names]
    cells += [_ratio(result, way) if way in times else "" for way in names[:2]]
    cells += [
        f"{limit / median(times[result.ways()[0]]):.0%}" if limit else "",
        f"{result.error:.0e}" + ("" if result.agrees() else " WRONG"),
    ]
    return _line(result.name, name_width, cells)


class Printer:
    """Starts a new table when the contenders change."""

    def __init__(self, name_width: int) -> None:
        self._name_width = name_width
        self._contenders: Sequence[str] = ()

    def add(self, result: Result) -> None:
        if contenders_of(result.group) != self._contenders:
            self._contenders = contenders_of(result.group)
            print("\n" + header(result.group, self._name_width))
        print(row(result, self._name_width), flush=True)


def summary(run: Run) -> str:
    """Empty if no summary covers any of the cases."""
    rows = []
    for each in SUMMARIES:
        if ratios := run.ratios(each.group, each.way):
            mean, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
            figures = (f"{mean:.2f}", f"{ratios[worst]:.2f}")
            rows.append((each.title, str(len(ratios)), *figures, worst))
    return _table(("group", "cases", "geometric mean", "worst", "worst case"), rows)


def scaling(growths: Iterable[Growth]) -> str:
    def cells(growth: Growth) -> list[str]:
        seconds, peak = growth.seconds, growth.peak_bytes
        times = " to ".join(map(_duration, seconds)) + f": {seconds[1] / seconds[0]:.1f}x"
        sizes = f"{peak[0] / 1e6:.0f} to {peak[1] / 1e6:.0f} MB: {peak[1] / peak[0]:.1f}x"
        return [growth.name, f"{growth.work}x", times, sizes]

    titles = ("with ten times the elements", "work", "time", "peak memory")
    return _table(titles, [cells(growth) for growth in growths])


def _ratio(result: Result, way: str) -> str:
    return "{:.2f} ({:.2f}-{:.2f})".format(result.ratio(way), *result.spread(way))


def _duration(seconds: float) -> str:
    if seconds < 1e-6:
        return f"{seconds * 1e9:.0f} ns"
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-4 else f"{seconds * 1e3:.2f} ms"


def _line(name: str, name_width: int, cells: Sequence[str]) -> str:
    padded = [name.ljust(name_width), *(cell.rjust(width) for cell, width in zip(cells, _WIDTHS))]
    return f"| {' | '.join(padded)} |"


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(titles, *rows)]
    lines = (titles, ["-" * width for width in widths], *rows)
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
