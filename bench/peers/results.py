"""What a run measures, and the JSON file that keeps it."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

OURS, ACCELERATED, BACKEND, EXPORTED = WAYS = ("C++", "accelerate", "backend", "exported")
EAGER, COMPILED, OPENBLAS, ONNX = PEERS = ("eager", "compiled", "OpenBLAS", "ONNX")
TOLERANCE = 1e-3
# Both sides round to 8 bits: once in a call, and after each layer of a network.
_IN_BF16 = {"bf16": 2**-6, "weights": 2**-6, "bf16-networks": 2**-3, "generation": 2**-3}
_FORMAT = 1


@dataclass(frozen=True)
class Result:
    name: str
    group: str
    times: dict[str, list[float]]  # Seconds, by contender and round.
    error: float
    seconds_at_limit: float | None

    def agrees(self) -> bool:
        return self.error <= _IN_BF16.get(self.group, TOLERANCE)

    def ways(self) -> list[str]:
        return [way for way in WAYS if way in self.times]

    def peer(self, way: str) -> list[float]:
        """The fastest. An exported library stands beside what it replaces."""
        if way == EXPORTED:
            return self.times.get(ONNX) or self.times[EAGER]
        return min((times for name, times in self.times.items() if name in PEERS), key=median)

    def ratio(self, way: str) -> float:
        return median(self.peer(way)) / median(self.times[way])

    def spread(self, way: str) -> tuple[float, float]:
        """The lowest and the highest ratio within one round."""
        ratios = [peer / ours for peer, ours in zip(self.peer(way), self.times[way])]
        return min(ratios), max(ratios)


@dataclass(frozen=True)
class Growth:
    """A case, and the same with ten times the elements."""

    name: str
    work: int
    seconds: list[float]
    peak_bytes: list[int]


@dataclass
class Run:
    setting: str
    results: dict[str, Result] = field(default_factory=dict)
    growths: dict[str, Growth] = field(default_factory=dict)

    def ratios(self, group: str, way: str) -> dict[str, float]:
        members = [result for result in self.results.values() if result.group == group]
        return {result.name: result.ratio(way) for result in members if way in result.times}

    def save(self, path: Path) -> None:
        content = {
            "format": _FORMAT,
            "setting": self.setting,
            "cases": [_as_json(result) for result in self.results.values()],
            "scaling": [asdict(growth) for growth in self.growths.values()],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(content, indent=1) + "\n")
        partial.replace(path)

    def add_saved(self, path: Path) -> None:
        try:
            content = json.loads(path.read_text())
            if content["format"] != _FORMAT:
                raise ValueError(f"its format is {content['format']}, not {_FORMAT}")
            self.results |= {case["name"]: _from_json(case) for case in content["cases"]}
            self.growths |= {case["name"]: Growth(**case) for case in content["scaling"]}
        except (ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"error: {path}: does not hold results: {error}") from error


def _as_json(result: Result) -> dict[str, Any]:
    error = result.error if math.isfinite(result.error) else None
    ratios = {way: result.ratio(way) for way in result.ways()}
    return asdict(result) | {"error": error, "ratios": ratios}


def _from_json(case: dict[str, Any]) -> Result:
    error = math.inf if case["error"] is None else case["error"]
    return Result(case["name"], case["group"], case["times"], error, case["seconds_at_limit"])
