"""A case as the C++ program exports it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

# Does a case's work once, and gives the results to compare.
Job = Callable[[], Sequence[torch.Tensor]]

_DTYPES = {"f32": torch.float32, "i64": torch.int64}


@dataclass(frozen=True)
class Call:
    op: str
    arguments: list[Any]  # Each is None, a list of tensors or a list of numbers.

    def tensors(self) -> list[torch.Tensor]:
        return [item for items in self.arguments for item in items or [] if torch.is_tensor(item)]


class Case:
    """bench/job.h explains the fields."""

    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self._folder = folder
        self._device = device
        self._description = json.loads((folder / "case.json").read_text())
        self.bound: str = self._description["bound"]
        self.mode: str = self._description["mode"]
        self.runs: int = self._description["runs"]
        self.written: list[int] = self._description["written"]
        self.ops: list[str] = [call["op"] for call in self._description["chain"]]

    def chain(self) -> list[Call]:
        """With fresh tensors, so that no peer sees what another has written."""
        return [
            Call(call["op"], [self._argument(items) for items in call["arguments"]])
            for call in self._description["chain"]
        ]

    def cotangents(self) -> list[torch.Tensor]:
        return [self._input(spec) for spec in self._description["cotangents"]]

    def error_against(self, job: Job) -> float:
        """The largest difference of halograd's results from `job`'s, relative to their size."""
        for _ in range(self.runs):
            expected = job()
        return difference([self._values(spec) for spec in self._description["results"]], expected)

    def least_bytes(self) -> int:
        """Each input read once, and each result written once."""
        specs = self._input_specs() + self._description["cotangents"] + self._description["results"]
        return sum(_stored_elements(spec) * _DTYPES[spec["dtype"]].itemsize for spec in specs)

    def flops(self) -> int:
        """Of a matmul, convolution or attention, whose gradients cost twice as much as it."""
        right = self._input_specs()[-1]["shape"]
        # Attention has two products of this depth, of which a causal mask leaves half.
        depth = math.prod(right[1:]) if self.ops == ["convolution"] else right[-2]
        return int(3 * 2 * depth * math.prod(self._description["cotangents"][0]["shape"]))

    def _input_specs(self) -> list[Any]:
        arguments = [items for call in self._description["chain"] for items in call["arguments"]]
        return [item for items in arguments for item in items or [] if isinstance(item, dict)]

    def _argument(self, items: list[Any] | None) -> list[Any] | None:
        return items and [self._input(item) if isinstance(item, dict) else item for item in items]

    def _input(self, spec: dict[str, Any]) -> torch.Tensor:
        values = self._values(spec)
        laid_out = values.new_empty_strided(spec["shape"], spec["strides"])
        return laid_out.copy_(values).requires_grad_(spec["requires_grad"])

    def _values(self, spec: dict[str, Any]) -> torch.Tensor:
        path, size = str(self._folder / spec["file"]), math.prod(spec["shape"])
        flat = torch.from_file(path, shared=False, size=size, dtype=_DTYPES[spec["dtype"]])
        return flat.reshape(spec["shape"]).to(self._device)


def difference(found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """The largest, relative to the size of the expected tensor."""
    if [tensor.shape for tensor in found] != [tensor.shape for tensor in expected]:
        return math.inf
    with torch.no_grad():
        gaps = [(a - b).abs().max() for a, b in zip(found, expected)]
        # A gradient may be all zeros on both sides.
        errors = [gap.where(gap == 0, gap / b.abs().max()) for gap, b in zip(gaps, expected)]
    return float(torch.stack(errors).max().nan_to_num(math.inf, math.inf))


def _stored_elements(spec: dict[str, Any]) -> int:
    return math.prod(int(size) for size, stride in zip(spec["shape"], spec["strides"]) if stride)
