"""The jobs of a user's op: halograd's through torch.ops.halograd, and its peers'."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from bench.peers import timing
from bench.peers.case import Job
from bench.peers.user_formulas import CASES, Formula

_PACKS = ("bench/user/everyday_ops.hgpack", "examples/selective_scan/mamba.hgpack")


@functools.cache
def load_packs(build_tree: Path) -> None:
    import halograd.torch  # It need not be built for a run without these cases.

    for pack in _PACKS:
        halograd.load(build_tree / pack)


class UserCase:
    def __init__(self, op: str) -> None:
        torch.manual_seed(0)
        make_inputs, self._formulas = CASES[op]
        self._inputs = make_inputs()
        self._cotangents: list[torch.Tensor] = []
        self.reference = self._job(self._formulas[0])
        self._op = op

    def ours(self) -> Job:
        return self._job(getattr(torch.ops.halograd, self._op))

    def fastest_formula(self, backend: str | None) -> Job:
        formulas = self._formulas
        if backend:
            settings = {"backend": backend, "fullgraph": True, "dynamic": False}
            formulas = [torch.compile(each, **settings) for each in formulas]
        jobs = [self._job(formula) for formula in formulas]
        # The heap grows for a few runs.
        for job in jobs * 3:
            job()
        return min(jobs, key=timing.time_job)

    def _job(self, formula: Formula) -> Job:
        leaves = [each for each in self._inputs if torch.is_tensor(each) and each.requires_grad]

        def forward_and_backward() -> Sequence[torch.Tensor]:
            results: Any = formula(*self._inputs)
            results = [results] if torch.is_tensor(results) else results
            self._cotangents = self._cotangents or [torch.randn_like(each) for each in results]
            return [*results, *torch.autograd.grad(results, leaves, self._cotangents)]

        return forward_and_backward
