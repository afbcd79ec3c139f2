"""The entries of PyTorch's op_db, and running them with and without accelerate()."""

import contextlib
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._python_dispatch import TorchDispatchMode

import halograd.torch
from conformance import calls
from conformance.calls import Call
from conformance.compare import Mismatch, Yardstick, assert_agree

# These claim the CPU, but need a GPU.
ENTRIES = {entry.full_name: entry for entry in op_db if not entry.name.startswith("jiterator")}
SERVED_LIST = Path(__file__).with_name("served_entries.txt")
SERVED = SERVED_LIST.read_text().split()

UNINITIALIZED = ("empty", "new_empty", "resize_")


def supports(entry, dtype):
    return dtype in entry.supported_dtypes("cpu")


def call_of(entry, sample):
    arguments = (sample.input, *sample.args)
    return Call(entry.op, arguments, dict(sample.kwargs), sample.output_process_fn_grad)


def _seed_samples():
    """op_db draws from all three."""
    random.seed(0)
    numpy.random.seed(0)
    torch.default_generator.manual_seed(0)


def samples(entry, dtype, extended=False):
    """Their tensors require a gradient wherever ATen has one."""
    differentiable = entry.supports_autograd and dtype.is_floating_point and not extended
    differentiable = differentiable and dtype in entry.supported_backward_dtypes("cpu")
    # The methods around these functions read the whole stack, which takes longer than a test.
    source = entry.reference_inputs_func if extended else entry.sample_inputs_func
    _seed_samples()
    return [call_of(entry, sample) for sample in source(entry, "cpu", dtype, differentiable)]


def error_inputs(entry):
    _seed_samples()
    return list(entry.error_inputs_func(entry, "cpu"))


def spread(items, most):
    """At most `most` of them, from all parts of the list and with no regular step."""
    if len(items) <= most:
        return items
    order = torch.randperm(len(items), generator=torch.Generator().manual_seed(0))
    return [items[index] for index in sorted(order[:most].tolist())]


class WithOurChoices(TorchDispatchMode):
    """ATen, with halograd's choice where ATen leaves one open: a stable sort, and the masks that
    torch.ops.halograd draws. All that is computed from those can then be compared.
    """

    OPS = ("bernoulli", "native_dropout", "sort")

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = op.overloadpacket.__name__.rstrip("_")
        if name == "sort":
            given = dict(zip(("self", "dim", "descending"), args, strict=False)) | kwargs
            stable = (
                op.overloadpacket.values_stable if "values" in given else op.overloadpacket.stable
            )
            return stable(**given | {"stable": True})
        if name in self.OPS:
            ours = getattr(torch.ops.halograd, op.overloadpacket.__name__)
            return getattr(ours, op._overloadname)(*args, **kwargs)
        return op(*args, **kwargs)


class WithStableSorts(WithOurChoices):
    OPS = ()


@dataclass
class Tally:
    served: Counter = field(default_factory=Counter)
    fallbacks: Counter = field(default_factory=Counter)
    compared: int = 0
    problems: list = field(default_factory=list)

    def report(self):
        return "\n".join([f"{len(self.problems)} of {self.compared} failed:", *self.problems[:3]])


def compare(entry, observe, sample_calls, tally=None, restride=None):
    """Observes each call under accelerate() and without, and notes what differs.

    `restride` changes the call for halograd alone.
    """
    tally = tally or Tally()
    for call in sample_calls:
        if observe is not calls.values and not any(t.requires_grad for t in call.tensors()):
            continue
        try:
            expected = seeded(observe, call)
        except calls.REFUSALS:
            continue  # ATen lacks some derivatives, and refuses some strides.
        tally.compared += 1
        try:
            _compare_one(entry, observe, call, expected, tally, restride)
        except Exception as error:
            problem = error if isinstance(error, Mismatch) else repr(error)
            tally.problems.append(f"{entry.full_name}{call}, {observe.__name__}: {problem}")
    return tally


def forward_and_backward(entry, sample_calls):
    return compare(entry, calls.gradients, sample_calls, compare(entry, calls.values, sample_calls))


def _compare_one(entry, observe, call, expected, tally, restride):
    with halograd.torch.accelerate() as stats:
        try:
            actual = seeded(observe, restride(call) if restride else call)
        finally:
            tally.served += stats.served
            tally.fallbacks += stats.fallbacks
    reference = contextlib.nullcontext
    if any("sort" in op for op in stats.served):
        reference = WithOurChoices
        expected = seeded(observe, call, reference)
    pointwise = isinstance(entry, (UnaryUfuncInfo, BinaryUfuncInfo)) and observe is calls.values
    assert_agree(
        actual,
        expected,
        Yardstick(lambda other: seeded(observe, other, reference), call, pointwise),
        metadata_only=entry.name.startswith(UNINITIALIZED),
        check_layout=not restride,
    )


def seeded(observe, call, context=contextlib.nullcontext):
    torch.default_generator.manual_seed(0)
    with context():
        return observe(call)
