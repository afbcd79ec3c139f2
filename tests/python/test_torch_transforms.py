"""Every overload on fake tensors, under vmap and at odd addresses, against its ordinary calls."""

from dataclasses import replace

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from conformance import calls, entries, registry
from conformance.overloads import OVERLOADS, calls_of

pytestmark = pytest.mark.filterwarnings("ignore")

# By registered op, less the overloads that write or loop.
PURE = {}
for name, ops in OVERLOADS.items():
    for op in ops:
        if not (name.startswith("_foreach_") or op._schema.is_mutable):
            PURE.setdefault(registry.op_behind(op).name, []).append(op)


def reversed_in_memory(x):
    return torch.empty_permuted(x.shape, [*reversed(range(x.dim()))], dtype=x.dtype).copy_(x)


def served_calls(name):
    """Without masks among indices, whose results have no shape until they are computed."""
    found = []
    for op in PURE[name]:
        served = []
        for call in calls_of(op, torch.int64 if "bitwise" in name else torch.float32, most=24):
            call = replace(call, function=op).map(reversed_in_memory)
            indices = call.kwargs.get("indices")
            if isinstance(indices, list) and any(
                i.dtype == torch.bool for i in calls.tensors_in(indices)
            ):
                continue
            try:
                call.detached()()
            except calls.REFUSALS:
                continue
            served.append(call)
        found += entries.spread(served, 4)
    assert found
    return found


def with_gradients(call):
    """The results, and the gradient of the first tensor if the op has one."""
    first = next((x for x in call.tensors() if x.is_floating_point()), None)
    if first is None or not registry.has_derivatives(call.function):
        return calls.tensors_in(call())
    first.requires_grad_()
    outputs = calls.tensors_in(call())
    varying = [y for y in outputs if y.requires_grad]
    if not varying:
        return outputs
    # With a graph, real gradients take the same road as fake ones.
    seeds = [torch.ones_like(y) for y in varying]
    return [*outputs, *torch.autograd.grad(varying, first, seeds, create_graph=True)]


def layout(x):
    shape = [int(extent) for extent in x.shape]
    strides = [int(s) for s, n in zip(x.stride(), shape, strict=True) if n > 1]
    return x.dtype, shape, strides if all(shape) else None


@pytest.mark.parametrize("name", PURE)
def test_fake_results_are_laid_out_as_real_ones(name):
    for call in served_calls(name):
        mode = FakeTensorMode(shape_env=ShapeEnv())
        fakes = {id(x): mode.from_tensor(x) for x in call.tensors()}
        fake_call = call.map(lambda x, fakes=fakes: fakes[id(x)])
        with mode:
            found = with_gradients(fake_call)
        assert [*map(layout, found)] == [*map(layout, with_gradients(call))], str(call)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, ops in PURE.items()
        if torch.Tag.nondeterministic_seeded not in ops[0].tags and name != "arange"
    ],
)
def test_vmap_matches_a_loop(name):
    for call in (call for call in served_calls(name) if call.tensors()):

        def run(*tensors, call=call):
            remaining = iter(tensors)
            return calls.tensors_in(call.map(lambda _: next(remaining))())

        batch = [torch.stack([x, x / 2 if x.is_floating_point() else x]) for x in call.tensors()]
        expected = [run(*(x[entry].clone() for x in batch)) for entry in range(2)]
        torch.testing.assert_close(
            torch.func.vmap(run)(*batch),
            [torch.stack(parts) for parts in zip(*expected, strict=True)],
            equal_nan=True,
            msg=lambda text, call=call: f"{call.function}{call}: {text}",
        )


def at_an_odd_address(x):
    if x.numel() == 0:
        return x
    memory = bytearray(x.nbytes + 1)
    flat = torch.frombuffer(memory, dtype=x.dtype, offset=1)
    return flat.as_strided(x.shape, x.stride()).copy_(x).detach()


@pytest.mark.parametrize("name", PURE)
@pytest.mark.sweep(5)
def test_addresses_need_no_alignment(name):
    for call in served_calls(name):
        results = []
        for own in (call.map(at_an_odd_address), call):
            torch.manual_seed(0)
            results.append(with_gradients(own))
        torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
