"""Runs op_db's samples through the torch.compile backend."""

import warnings
from dataclasses import replace
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_flatten, tree_unflatten

import halograd.torch
from conformance import calls, entries
from conformance.compare import Mismatch, Yardstick, assert_agree
from halograd.torch._backend import backend


def through_dynamo(call, options):
    def function(*args, **kwargs):
        torch.compiler.reset()
        compiled = torch.compile(
            lambda *a, **k: call.function(*a, **k), backend="halograd", **options
        )
        return compiled(*args, **kwargs)

    return replace(call, function=function)


def as_one_node(call, options):
    """Dynamo would take ten times as long as the rest."""

    def function(*args, **kwargs):
        given, trees = calls.Call(call.function, args, kwargs), []

        def node(*tensors):
            remaining = iter(tensors)
            leaves, tree = tree_flatten(given.map(lambda _: next(remaining))())
            trees.append(tree)
            return leaves

        graph, tensors = torch.fx.Graph(), given.tensors()
        inputs = tuple(graph.placeholder(f"x{index}") for index in range(len(tensors)))
        graph.output(graph.call_function(node, inputs))
        results = backend(torch.fx.GraphModule({}, graph), tensors, **options)(*tensors)
        return tree_unflatten(results, trees[-1])

    return replace(call, function=function)


# A graph's node would set the seed while it is traced, and not when it runs.
@mock.patch.object(common_methods_invocations, "wrapper_set_seed", lambda op, *a, **k: op(*a, **k))
def compare(entry, sample_calls, observers, compile_call=as_one_node, **options):
    tally = entries.Tally()
    for call, observe in ((call, observe) for call in sample_calls for observe in observers):
        if observe is not calls.values and not any(t.requires_grad for t in call.tensors()):
            continue
        try:
            expected = entries.seeded(observe, call, entries.WithStableSorts)
        except calls.REFUSALS:
            continue
        tally.compared += 1
        pointwise = isinstance(entry, (UnaryUfuncInfo, BinaryUfuncInfo)) and observe is calls.values
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", halograd.torch.FallbackWarning)
                actual = entries.seeded(observe, compile_call(call, options))
            tally.fallbacks.update(
                str(each.message)
                for each in caught
                if each.category is halograd.torch.FallbackWarning
            )
            assert_agree(
                actual,
                expected,
                Yardstick(
                    lambda other, o=observe: entries.seeded(o, other, entries.WithStableSorts),
                    call,
                    pointwise,
                ),
                metadata_only=entry.name.startswith(entries.UNINITIALIZED),
                check_layout=False,
            )
        except Exception as error:
            problem = error if isinstance(error, Mismatch) else repr(error)
            tally.problems.append(f"{entry.full_name}{call}, {observe.__name__}: {problem}")
    return tally
