"""halograd's own VJPs and JVPs, which torch.ops.halograd uses, against ATen's."""

from dataclasses import replace

import pytest
import torch

from conformance import calls, registry
from conformance.aten_calls import base_name
from conformance.overloads import OVERLOADS, Comparison, calls_of, check

# One worker records the calls for both files.
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("recorded")]

# The generated checks compare these with finite differences. The backward ops among them also make
# up the second gradients of their forward ops.
NO_DERIVATIVE_IN_ATEN = {
    "_cdist_backward",
    "_foreach_copy",
    "_foreach_zero",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    "_weight_int8pack_mm",
    "floor_divide",
    "hardsigmoid_backward",
    "native_group_norm_backward",
    "silu_backward",
}
DIFFERENTIABLE = {
    name: chosen
    for name, ops in OVERLOADS.items()
    if name not in NO_DERIVATIVE_IN_ATEN
    and (
        chosen := [
            op
            for op in ops
            if registry.has_derivatives(op) and not any(a.is_out for a in op._schema.arguments)
        ]
    )
}
# ATen's tangents of these are wrong: they hold the number itself wherever it wins.
NO_TRUE_JVP_IN_ATEN = {
    "_foreach_maximum",
    "_foreach_minimum",
    "_foreach_clamp_max",
    "_foreach_clamp_min",
}
# ATen folds the saved statistics' dependence on `input` into these ops' derivatives, where halograd
# leaves it to the forward op's. The forward ops' second gradients compare the sum of both parts.
TAKE_STATISTICS = {
    "native_batch_norm_backward",
    "native_layer_norm_backward",
}


def has_true_jvp_in_aten(name, call):
    # ATen leaves the tangent of a scattered product out.
    return name not in NO_TRUE_JVP_IN_ATEN and call.kwargs.get("reduce") != "prod"


def with_variables(call, names):
    def variable(tensor):
        return calls.copy_of(tensor).requires_grad_(tensor.is_floating_point())

    changed = replace(call, kwargs={name: call.kwargs[name] for name in names}).map(variable)
    return replace(call, kwargs=call.kwargs | changed.kwargs)


def on_copies(op):
    """Autograd lets no op write to a leaf."""
    written = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]

    def function(**arguments):
        copies = calls.Call(op, kwargs={n: arguments[n] for n in written if n in arguments})
        return op(**arguments | copies.map(torch.clone).kwargs)

    return function


def differentiable_in_aten(call):
    """The names of those arguments, and the call with only the outputs that depend on them."""
    names, live = [], set()
    for name in call.kwargs:
        probe = with_variables(call.detached(), [name])
        variables = [tensor for tensor in probe.tensors() if tensor.requires_grad]
        if not variables or (name == "input" and base_name(call.function) in TAKE_STATISTICS):
            continue
        try:
            outputs = calls.tensors_in(on_copies(call.function)(**probe.kwargs))
            found = {index: y for index, y in enumerate(outputs) if y.requires_grad}
            total = sum(y.sum() for y in found.values())
            if found and torch.autograd.grad(total, variables, allow_unused=True)[0] is not None:
                names.append(name)
                live |= found.keys()
        except calls.REFUSALS:
            continue

    def only_live(outputs):
        return [y for index, y in enumerate(calls.tensors_in(outputs)) if index in live]

    return names, replace(call, for_derivatives=only_live)


def tangent_along_cotangent(call):
    """<u, Jv>, from a JVP of halograd's or a VJP of ATen's, for where ATen has no JVP."""
    if call.function.is_ours:
        pairs = enumerate(calls.tangents(call)["tangent"], start=calls.COTANGENT_SEED)
    else:
        pairs = enumerate(calls.gradients(call)["gradient"], start=calls.TANGENT_SEED)
    return {"product": sum((t * calls.pattern_like(t, seed)).sum() for seed, t in pairs)}


def marking_ours(op):
    function = on_copies(op)
    function.is_ours = op.namespace == "halograd"
    return function


def test_enough_ops_have_both():
    assert len({registry.op_behind(op) for ops in DIFFERENTIABLE.values() for op in ops}) >= 100


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.sweep(3)
def test_float64(name):
    comparisons = list(map(Comparison, DIFFERENTIABLE[name]))
    for comparison in comparisons:
        for index, found in enumerate(calls_of(comparison.op, torch.float64, most=24)):
            names, constant = differentiable_in_aten(found)
            # Leaving some gradients out takes other kernels.
            subsets = [names, names[index % len(names) :][:1]] if names[1:] else [names]
            for subset in filter(None, subsets):
                call = with_variables(constant, subset)
                comparison.run(calls.gradients, call, on_copies)
                if not has_true_jvp_in_aten(name, call) or not comparison.run(
                    calls.tangents, call, on_copies
                ):
                    comparison.run(tangent_along_cotangent, call, marking_ours)
                if index % 4 == 0:
                    comparison.run(calls.second_gradients, call, on_copies)
    check(comparisons)
    assert any(one.compared for one in comparisons), "ATen has no derivative to compare with"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.sweep(5)
def test_narrower_dtypes(name, dtype):
    comparisons = list(map(Comparison, DIFFERENTIABLE[name]))
    for comparison in comparisons:
        for index, found in enumerate(calls_of(comparison.op, dtype, most=8)):
            # A float64 number's gradient would be held to float64's tolerance.
            if any(tensor.dtype == torch.float64 for tensor in found.tensors()):
                continue
            names, constant = differentiable_in_aten(found)
            observers = [calls.gradients] + [calls.tangents] * has_true_jvp_in_aten(name, found)
            for observe in observers if names else ():
                comparison.run(
                    observe, with_variables(constant, names), on_copies, strided=index % 2 == 1
                )
    check(comparisons)
