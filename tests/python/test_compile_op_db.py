"""PyTorch's own samples, and random graphs, through the torch.compile backend."""

import pytest
import torch
from random_graphs import Graph

from conformance import calls, compiled, entries
from conformance.entries import ENTRIES, SERVED

pytestmark = pytest.mark.filterwarnings("ignore")

FIRST_ORDER = (calls.values, calls.gradients)


def names(dtype, among=ENTRIES):
    return [name for name in among if entries.supports(ENTRIES[name], dtype)]


def check(name, dtype, count, observers, *way, **options):
    chosen = entries.spread(entries.samples(ENTRIES[name], dtype), count)
    with torch._inductor.config.patch(fallback_random=True):
        tally = compiled.compare(ENTRIES[name], chosen, observers, *way, **options)
    assert tally.compared, "ATen itself ran no sample"
    if tally.problems:
        pytest.fail(tally.report(), pytrace=False)


@pytest.mark.parametrize("name", names(torch.float32))
@pytest.mark.sweep(5)
def test_float32(name):
    check(name, torch.float32, 16, FIRST_ORDER)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, d) for d in (torch.bfloat16, torch.int64, torch.bool) for name in names(d)],
    ids=str,
)
@pytest.mark.sweep(19)
def test_other_dtypes(name, dtype):
    check(name, dtype, 4, FIRST_ORDER)


@pytest.mark.parametrize("name", names(torch.float64, SERVED))
@pytest.mark.sweep(23)
def test_second_derivatives(name):
    check(name, torch.float64, 3, (calls.values, calls.second_gradients))


@pytest.mark.parametrize("name", names(torch.float32, SERVED)[::3])
@pytest.mark.sweep(13)
def test_dynamic_sizes(name):
    check(name, torch.float32, 2, FIRST_ORDER, compiled.through_dynamo, dynamic=True)


def check_graph(seed, **settings):
    torch.compiler.reset()
    graph = Graph(seed)
    found = graph.observe(
        torch.compile(graph.function, backend="halograd", fullgraph=True, **settings)
    )
    torch.testing.assert_close(
        found, graph.expected, rtol=1e-6, atol=1e-7, equal_nan=True, msg=lambda m: graph.text + m
    )


@pytest.mark.parametrize("seed", range(1600))
@pytest.mark.sweep(40)
def test_random_graphs(seed):
    check_graph(seed)


@pytest.mark.parametrize("seed", range(1600, 1800))
@pytest.mark.sweep(25)
def test_random_graphs_with_all_fused(seed):
    check_graph(seed, options={"fuse_all": True})


@pytest.mark.parametrize("seed", range(1800, 2000))
@pytest.mark.sweep(20)
def test_random_graphs_with_dynamic_sizes(seed):
    check_graph(seed, dynamic=True)
