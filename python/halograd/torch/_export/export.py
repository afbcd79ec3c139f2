"""halograd.torch.export, from its arguments to its folder."""

from __future__ import annotations

import concurrent.futures
import contextlib
import logging
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from halograd import _native
from halograd.torch._compile.compiler import Compiler
from halograd.torch._compile.executable import COMPILING
from halograd.torch._compile.nodes import NONE
from halograd.torch._export import sources
from halograd.torch._export.model import ModelBuilder
from halograd.torch._export.optimizers import Update
from halograd.torch._export.quantize import FORMATS, pack_weights
from halograd.torch._export.shapes import Inputs
from halograd.torch._export.states import Kind, State, owned_tensors, state_of
from halograd.torch._export.toolchain import TARGETS, Toolchain
from halograd.torch._export.trace import Subject, Trace
from halograd.torch._host import CPU_HOST

_MOST_TRACES = 16
_KEYWORDS = """
    auto bool break case char class const continue default delete do double else enum extern float
    for goto if inline int long main namespace new operator private public register return short
    signed sizeof static std struct switch template this typedef union unsigned void volatile while
    halograd hg
"""


def _check_arguments(
    module: Any, name: str, target: str, weights: str | None, optimizer: Any, max_grad_norm: Any
) -> None:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"export: module: must be a torch.nn.Module, not {type(module).__name__}")
    if (
        not isinstance(name, str)
        or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
        or name in _KEYWORDS.split()
    ):
        raise ValueError(f"export: name: must be a name that C and C++ leave free, not {name!r}")
    if target not in TARGETS:
        raise ValueError(f"export: target: must be one of {', '.join(TARGETS)}, not {target!r}")
    if weights not in (None, *FORMATS):
        raise ValueError(f"export: weights: must be one of {', '.join(FORMATS)}, not {weights!r}")
    if max_grad_norm is not None and (optimizer is None or not 0 < max_grad_norm < math.inf):
        raise ValueError(
            "export: max_grad_norm: needs an optimizer, and must be positive and finite"
        )
    if weights and optimizer is not None:
        raise ValueError("export: weights: cannot be packed for an optimizer")


@contextlib.contextmanager
def _if_the_module_takes_it() -> Iterator[None]:
    """If it refuses some sizes, so does the library. PyTorch would log that as an error."""
    log = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, log.disabled = log.disabled, True
    try:
        with contextlib.suppress(RuntimeError, ValueError, IndexError, AssertionError):
            yield
    finally:
        log.disabled = was_disabled


def _traces(subject: Subject, update: Update | None, is_training: bool | None) -> list[Trace]:
    """The most general one comes last."""
    inputs = subject.inputs
    general, *with_ones = inputs.samples()
    traces = [Trace(subject, general, update, is_training)]
    for name in traces[0].fixed:
        if inputs.roots[name].must_vary:
            raise ValueError(
                f"export: dynamic_shapes: {name} must vary, "
                f"but the module needs it to be {general[name]}"
            )
    others = (sample for each in (general, *with_ones) for sample in inputs.around(each))
    # Only small sizes make other ones 1, and they matter least.
    by_use = sorted(
        others, key=lambda sample: -min((n for n in sample.values() if n != 1), default=1)
    )
    for sample in (*with_ones, *by_use):
        is_open = all(trace.values(sample) is None for trace in traces)
        if (
            is_open
            and len(traces) < _MOST_TRACES
            and all(sample[n] == general[n] for n in traces[0].fixed)
        ):
            with _if_the_module_takes_it():
                traces.append(Trace(subject, sample, update, is_training))
    return traces[::-1]


def _signature(inputs: Inputs, trace: Trace) -> list[str]:
    def text(buffer: Any) -> str:
        sizes = ", ".join(map(trace.text_of, buffer.shape))
        return f"{str(buffer.dtype).removeprefix('torch.')}[{sizes}]"

    lines = [
        f"inputs[{i}]: {name}, {text(b)}"
        for i, (name, b) in enumerate(zip(inputs.names, trace.inputs, strict=True))
    ]
    lines += [f"outputs[{index}]: {text(buffer)}" for index, buffer in enumerate(trace.outputs)]
    return lines + [root.text() for root in inputs.roots.values()]


def _first_file(states: Sequence[State], update: Update | None) -> dict[str, torch.Tensor]:
    """An optimizer that has taken steps makes it a checkpoint."""
    history = update.history if update else {}
    tensors = {}
    for state in states:
        if state.kind is Kind.WEIGHT or (history and state.kind is Kind.RESUMED):
            value = history.get(state, state.value)
            value = torch.zeros(state.shape, dtype=state.dtype) if value is None else value
            tensors.update(dict.fromkeys(state.names, value.detach()))
    return tensors


def export(
    module: Any,
    example_inputs: Any,
    directory: Path,
    name: str,
    dynamic_shapes: Any,
    optimizer: Any,
    target: str,
    max_grad_norm: float | None,
    weights: str | None,
    tuning: Path | None,
) -> None:
    _check_arguments(module, name, target, weights, optimizer, max_grad_norm)
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"export: directory: {directory} is not a folder")
    if tuning and not tuning.is_file():
        raise FileNotFoundError(f"export: tuning: there is no file {tuning}")
    owned = owned_tensors(module)
    seed = state_of(Kind.RESUMED, ["halograd.seed"], torch.tensor(torch.initial_seed() % 2**62))
    subject = Subject(module, Inputs(module, example_inputs, dynamic_shapes), owned, seed)
    update = None if optimizer is None else Update(optimizer, owned, max_grad_norm)
    compiler = Compiler(TARGETS[target], tuning)
    with COMPILING, tempfile.TemporaryDirectory(prefix="halograd") as work:
        toolchain = Toolchain(target, Path(work))
        if weights:
            plain = Trace(subject, dict(list(subject.inputs.samples())[-1]), None, None)
            by_state = {each.state: each for each in owned if each.state not in plain.written}
            unchanged = {
                b: by_state[state] for b, state in plain.states.items() if state in by_state
            }
            subject.packed = pack_weights(weights, plain.calls, unchanged)
        steps = _traces(subject, update, None) if update else []
        runs = _traces(subject, None, False if update else None)
        files = _build(Path(work), name, subject, runs, steps, update, compiler, toolchain)
        _deliver(files, directory)


def _build(
    folder: Path,
    name: str,
    subject: Subject,
    runs: Sequence[Trace],
    steps: Sequence[Trace],
    update: Update | None,
    compiler: Compiler,
    toolchain: Toolchain,
) -> list[Path]:
    written = {state for trace in (*runs, *steps) for state in trace.written}
    # The caller writes these.
    written.update([subject.seed, *(update.learning_rates if update else ())])
    states = []
    for each in subject.owned:
        if each.state.kind is Kind.OWN:
            is_kept = each.state in written
            each.state.kind = Kind.RESUMED if is_kept else Kind.OWN
            each.state.names = [f"halograd.buffers.{each.paths[0]}"] * is_kept
        else:
            states += subject.packed[each].states if each in subject.packed else [each.state]
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runtime = toolchain.start_runtime(compiler, pool)
        builder = ModelBuilder(compiler, subject.inputs, states, written)
        run_codes = [builder.add("run", trace) for trace in runs]
        step_codes = [builder.add("step", trace) for trace in steps]
        ops, kernels = builder.finish()
        objects = [part.result() for part in runtime]
    rates = [builder.index_of(state) for state in update.learning_rates] if update else []
    code = _native.pack_model(
        (
            name.encode(),
            [op.encode() for op, _ in ops],
            [state.record() for state in builder.states],
            [each.encode() for each in subject.inputs.names],
            *(builder.prologues, run_codes, step_codes, rates),
            builder.states.get(subject.seed, NONE),
        )
    )
    header, functions = sources.write_header(folder, name, _signature(subject.inputs, runs[-1]))
    sources.write_source(folder, name, code, ops, kernels)
    libraries = toolchain.link(name, functions, objects, kernels)
    file = folder / f"{name}.safetensors"
    CPU_HOST.save(os.fsencode(file), _first_file(list(builder.states), update))
    return [*libraries, file, sources.write_package(folder, name), header]


def _deliver(files: Sequence[Path], directory: Path) -> None:
    """An earlier export stays whole until all of this one lies beside it."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".partial") as partial:
        moved = [Path(shutil.move(file, partial)) for file in files]
        for file in moved:
            file.replace(directory / file.name)
