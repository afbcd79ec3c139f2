"""Running an overload of torch.ops.halograd beside ATen's."""

import contextlib
import re
from dataclasses import replace

import pytest
import torch

from conformance import aten_calls, calls, entries
from conformance.aten_calls import aten_twin
from conformance.calls import REFUSALS, Call
from conformance.compare import Mismatch, Yardstick, assert_agree

# These have numbers of their own, and no input from which the rest of a result follows.
DRAWS = {"rand", "randn", "randperm"}
OVERLOADS = {
    name: twinned
    for name, ops in aten_calls.our_overloads().items()
    if name not in DRAWS and (twinned := [op for op in ops if aten_twin(op)])
}
# What ATen takes and halograd refuses with NotImplementedError, so that accelerate() falls back.
# docs/conformance.md lists them too.
LIMITS = re.compile(
    r"convolution\w*: stride: takes one or two numbers"
    r"|_to_copy: (dtype: halograd has no|out: has a dtype that halograd lacks)"
    r"|native_dropout_backward: grad_output: must be of a dtype"
    r"|(scatter_reduce|cumprod|cummax|cummin): (self: must be of a dtype|dtype: cannot be i64)"
    r"|_cdist_\w+: \w+: must have the batch of x1"
    r"|lerp: weight: must be of a dtype .* not bool"
    r"|is written, but more than one element has the same memory location"
)


def calls_of(op, dtype, most):
    """Calls of ATen's twin of `op`: first those recorded for it, then those of other overloads."""
    twin = aten_twin(op)
    own, others = [], []
    for source in aten_calls.recorded(dtype).get(aten_calls.base_name(op), []):
        if (arguments := aten_calls.restate(source, op)) is not None:
            (own if source.op is twin else others).append((source, arguments))
    chosen = entries.spread(own, most) + entries.spread(others, most // 4)
    return [
        Call(twin, kwargs=complete)
        for source, arguments in chosen
        for complete in aten_calls.with_outs(source, op, arguments)
    ]


def with_exact_saved_results(call):
    """Attention's float64 gradients start from float64's own output, not from a rounded one."""
    given = call.kwargs
    if "logsumexp" not in given or given["query"].dtype != torch.float64:
        return call
    forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    names = [argument.name for argument in forward._schema.arguments]
    out, logsumexp = forward(**{name: given[name] for name in names if name in given})
    return replace(call, kwargs=given | {"out": out, "logsumexp": logsumexp})


class Comparison:
    """Runs calls of one overload on both sides, and keeps what differs."""

    def __init__(self, op):
        self.op, self.twin = op, aten_twin(op)
        self.compared = 0
        self.problems = []

    def reference(self, observe, call):
        has_choices = aten_calls.base_name(self.twin) in entries.WithOurChoices.OPS
        context = entries.WithOurChoices if has_choices else contextlib.nullcontext
        return entries.seeded(observe, call, context)

    def run(self, observe, call, wrap=lambda op: op, strided=False):
        """False if ATen refuses the call.

        Only halograd gets the strided tensors: several of ATen's overloads misread them.
        """
        theirs = replace(call, function=wrap(self.twin))
        ours = replace(call.noncontiguous() if strided else call, function=wrap(self.op))
        try:
            expected = self.reference(observe, theirs)
        except REFUSALS:
            return False
        self.compared += 1
        pointwise = torch.Tag.pointwise in self.twin.tags and observe is calls.values
        try:
            assert_agree(
                entries.seeded(observe, ours),
                expected,
                Yardstick(
                    lambda other: self.reference(observe, with_exact_saved_results(other)),
                    theirs,
                    pointwise,
                ),
                check_layout=not strided and not self.twin._schema.is_mutable,
            )
        except Exception as error:
            if isinstance(error, NotImplementedError) and LIMITS.search(str(error)):
                self.compared -= 1
                return True
            problem = error if isinstance(error, Mismatch) else repr(error)
            self.problems.append(f"{self.op}{ours}, {observe.__name__}: {problem}")
        return True


def check(comparisons):
    failed = [one for one in comparisons if one.problems]
    lines = [f"{len(one.problems)} of {one.compared}: {one.problems[0]}" for one in failed]
    if failed:
        pytest.fail("\n".join(lines), pytrace=False)
