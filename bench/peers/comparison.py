"""Checks one case against its peers, and times it beside them."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch._functorch.config

from bench.peers import (
    aten,
    aten_calls,
    models,
    network,
    openblas,
    quantized,
    rarer_calls,
    timing,
    user,
)
from bench.peers.case import Case, Job, difference
from bench.peers.groups import OF_PROGRAMS, RECURRENCES, TENFOLD, Listed
from bench.peers.results import ACCELERATED, COMPILED, EAGER, OPENBLAS, OURS, Growth, Result

# Only a few of the demo's steps fit in a turn, and a model's step takes seconds.
_ROUNDS = {"demo": 25, "models": 3, "user": 3, "scaling": 3}
_ROUNDS |= dict.fromkeys(
    ("cliffs", "bf16", "rarer", "weights", "inference", "training", "bf16-networks", *OF_PROGRAMS),
    3,
)
_USUAL_ROUNDS = 5
# A model's heap keeps growing for three steps, and page faults would slow the peer.
_WARM_UP_STEPS = 4


@dataclass
class Comparison:
    program: Path
    without: list[str]
    rounds: int | None
    openblas_library: Path | None
    compile_models: bool

    def __post_init__(self) -> None:
        self.bandwidth = timing.measure_limit(self.program, "limit/copy")
        self.peak = timing.measure_limit(self.program, "limit/fma")
        self.read_bandwidth = timing.measure_limit(self.program, "limit/read")

    def of_program(self, listed: Listed) -> Result:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            served = stack.enter_context(timing.serve(self.program, listed.name, folder))
            case = Case(Path(folder))
            jobs = self._jobs_of(case)
            error = max(case.error_against(partial(_as, name, job)) for name, job in jobs.items())
            times = self._time(listed, {OURS: served.contender, **_contenders(jobs)})
        return Result(listed.name, listed.group, times, error, self._at_limit(case))

    def of_model(self, listed: Listed) -> Result:
        if ACCELERATED in self.without:
            raise aten.NoPeerError("it runs only through accelerate()")
        jobs = self._torch_jobs(partial(models.job, listed.name), True, self.compile_models)
        # The last step's loss covers the earlier ones' gradients and updates too.
        for _ in range(_WARM_UP_STEPS):
            losses = {name: _as(name, job) for name, job in jobs.items()}
        error = max(difference(losses[ACCELERATED], loss) for loss in losses.values())
        return Result(listed.name, listed.group, self._time(listed, _contenders(jobs)), error, None)

    def of_users_op(self, listed: Listed) -> Result:
        if ACCELERATED in self.without:
            raise aten.NoPeerError("it runs only through PyTorch")
        user.load_packs(self.program.parents[1])
        op = listed.name.removeprefix("user/")
        torch.compiler.reset()
        case = user.UserCase(op)
        jobs = {ACCELERATED: case.ours(), EAGER: case.fastest_formula(None)}
        error = difference(jobs[ACCELERATED](), case.reference())
        # It would unroll all steps of a recurrence.
        if COMPILED not in self.without and op not in RECURRENCES:
            jobs[COMPILED] = case.fastest_formula("inductor")
        contenders = {
            name: timing.Contender(partial(timing.time_job, job), threads=name)
            for name, job in jobs.items()
        }
        return Result(listed.name, listed.group, self._time(listed, contenders), error, None)

    def of_aten_call(self, listed: Listed) -> Result:
        def job() -> Job:
            torch.manual_seed(0)
            if listed.group == "rarer":
                return rarer_calls.CASES[listed.name.removeprefix("rarer/")]()
            return aten_calls.CASES[listed.name]()

        return self._beside_eager(listed, job(), job())

    def of_weight(self, listed: Listed) -> Result:
        ours, eager, size = quantized.jobs(listed.name)
        return self._beside_eager(listed, ours, eager, size / self.read_bandwidth)

    def of_network(self, listed: Listed) -> Result:
        from bench.peers import published  # Only these cases install what it imports.

        jobs = published.job(listed.name), published.job(listed.name)
        return self._beside_eager(listed, *jobs, warm_up=_WARM_UP_STEPS * ("step" in listed.name))

    def of_whole_program(self, listed: Listed) -> Result:
        if ACCELERATED in self.without:
            raise aten.NoPeerError("it runs only through PyTorch")
        from bench.peers import whole  # Only these cases install what it imports.

        with tempfile.TemporaryDirectory() as folder:
            jobs, error = whole.jobs(listed.name, Path(folder), COMPILED not in self.without)
            contenders = {
                name: timing.Contender(partial(timing.time_job, job), threads=name)
                for name, job in jobs.items()
            }
            return Result(listed.name, listed.group, self._time(listed, contenders), error, None)

    def _beside_eager(
        self, listed: Listed, ours: Job, eager: Job, at_limit: float | None = None, warm_up: int = 0
    ) -> Result:
        if ACCELERATED in self.without:
            raise aten.NoPeerError("it runs only through accelerate()")
        jobs = {ACCELERATED: ours, EAGER: eager}
        error = difference(*([x.double() for x in _as(name, job)] for name, job in jobs.items()))
        for name, job in [*jobs.items()] * warm_up:
            _as(name, job)
        times = self._time(listed, _contenders(jobs))
        return Result(listed.name, listed.group, times, error, at_limit)

    def growth(self, listed: Listed) -> Growth:
        serve = partial(timing.serve, self.program)
        with serve(listed.name) as small, serve(listed.name + TENFOLD) as large:
            times = self._time(listed, {"small": small.contender, "large": large.contender})
        seconds = [median(turns) for turns in times.values()]
        return Growth(listed.name, listed.work, seconds, [small.peak_bytes, large.peak_bytes])

    def _time(
        self, listed: Listed, contenders: dict[str, timing.Contender]
    ) -> dict[str, list[float]]:
        rounds = self.rounds or _ROUNDS.get(listed.group, _USUAL_ROUNDS)
        return timing.interleave(contenders, rounds)

    def _jobs_of(self, case: Case) -> dict[str, Job]:
        make_job = network.job if case.mode == "training_step" else aten.job
        # For the rest, compiled code would call the same kernel as eager mode, with more overhead.
        compiles = case.bound in ("memory", "mixed") and case.mode != "in_place"
        # A backward pass that overwrites what the forward pass saved cannot be run again.
        torch._functorch.config.donated_buffer = case.mode != "backward"
        is_aten = aten.NOT_IN_ATEN.isdisjoint(case.ops)
        jobs = self._torch_jobs(partial(make_job, case), is_aten, compiles)
        if case.ops == ["mm"] and self.openblas_library:
            jobs[OPENBLAS] = openblas.job(case, self.openblas_library)
        return jobs

    def _torch_jobs(
        self, make_job: Callable[[aten.Compiler], Job], accelerates: bool, compiles: bool
    ) -> dict[str, Job]:
        jobs = {EAGER: make_job(lambda function: function)}
        if accelerates and ACCELERATED not in self.without:
            jobs[ACCELERATED] = make_job(lambda function: function)
        if compiles and COMPILED not in self.without:
            torch.compiler.reset()
            jobs[COMPILED] = make_job(partial(torch.compile, fullgraph=True, dynamic=False))
        return jobs

    def _at_limit(self, case: Case) -> float | None:
        if case.bound == "memory":
            return case.least_bytes() / self.bandwidth
        return case.flops() / self.peak if case.bound == "compute" else None


def _as(contender: str, work: Callable[[], Any]) -> Any:
    if contender != ACCELERATED:
        return work()
    import halograd.torch  # It need not be built for a run without it.

    # Strictly, so that no time of PyTorch's kernels can pass for halograd's.
    with halograd.torch.accelerate(strict=True):
        return work()


def _contenders(jobs: dict[str, Job]) -> dict[str, timing.Contender]:
    return {
        name: timing.Contender(
            partial(_as, name, partial(timing.time_job, job)),
            threads=OPENBLAS if name == OPENBLAS else "PyTorch",
        )
        for name, job in jobs.items()
    }
