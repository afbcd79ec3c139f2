"""accelerate() and enable() beside threads, compilers, profilers and others' dispatch modes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.profiler import profile
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torch.utils.flop_counter import FlopCounterMode

from halograd.torch import accelerate, disable, enable

assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def _disabled_afterwards():
    yield
    disable()


def work():
    return torch.ones(3, 3).mm(torch.ones(3, 2)).tolist()


def test_a_block_is_its_threads_alone():
    with ThreadPoolExecutor(1) as pool, accelerate() as stats:
        assert pool.submit(work).result() == [[3, 3]] * 3
    assert not stats.served


def test_blocks_nest_and_overlap():
    entered, may_leave = threading.Event(), threading.Event()

    def other_block():
        with accelerate() as stats:
            entered.set()
            may_leave.wait()
            work()
        return stats

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(other_block)
        entered.wait()
        with accelerate() as outer:
            with accelerate() as inner:
                work()
            may_leave.set()
            other.result()
            work(), work()
    work()
    counts = [stats.served["aten.mm.default"] for stats in (inner, outer, other.result())]
    assert counts == [1, 2, 1]


def test_enable_reaches_threads_old_and_new():
    with ThreadPoolExecutor(1) as old:
        old.submit(work).result()
        stats = enable(strict=True)
        with ThreadPoolExecutor(1) as new:
            assert old.submit(work).result() == new.submit(work).result() == work()
        assert stats.served["aten.mm.default"] == 3
        with pytest.raises(NotImplementedError, match="lgamma"):
            old.submit(torch.ones(2).lgamma).result()
        disable()
        old.submit(work).result()
    assert stats.served["aten.mm.default"] == 3


def test_enable_trains_draws_and_falls_back_as_a_block_does():
    def step():
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Linear(5, 7), torch.nn.Dropout(), torch.nn.LayerNorm(7)
        )
        (model.double()(torch.randn(4, 5).double()).exp() + 1).lgamma().sum().backward()
        return [parameter.grad for parameter in model.parameters()], torch.ones(2) * 1j + 2

    expected = step()
    stats = enable()
    found = step()
    with accelerate() as of_block:
        step()
    disable()
    assert_close(found, expected)
    assert stats.fallbacks == of_block.fallbacks
    assert stats.fallbacks["aten.lgamma.default"] == 1


def test_switching_while_threads_work():
    stop = threading.Event()

    def keep_working():
        while not stop.is_set():
            assert work() == [[3, 3]] * 3

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(keep_working) for _ in range(3)]
        try:
            for _ in range(5):
                enable()
                disable()
        finally:
            stop.set()
        assert [worker.result() for worker in workers] == [None] * 3


@pytest.mark.parametrize("switch", ["block", "process"])
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_torch_compile_compiles(backend, switch):
    def function(x, w):
        y = (x @ w + 1).relu()
        return torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,))

    torch.compiler.reset()
    x, w = torch.rand(3, 4), torch.rand(4, 5, requires_grad=True)
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)

    def results(run):
        y = run(x, w)
        return y, torch.autograd.grad(y.sum(), w)

    expected = results(function)
    if switch == "block":
        with accelerate(strict=True) as stats:
            found = results(compiled)
    else:
        stats = enable(strict=True)
        found = results(compiled)
        disable()
    assert_close(found, expected)
    assert stats.served["aten.mm.default"] + stats.served["aten.mm.out"] >= 1


def test_a_backend_gets_the_users_graph_alone():
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    x = torch.rand(600, 600)
    with accelerate() as stats:
        found = torch.compile(lambda x: (x + x).lgamma().t(), backend=backend)(x)
    assert (stats.served, len(graphs)) == ({"aten.add.Tensor": 1}, 1)
    assert_close(found, (x + x).lgamma().t())


def test_another_mode_sees_the_calls_that_are_served():
    x = torch.ones(4, 4)
    with accelerate(strict=True) as stats, FlopCounterMode(display=False) as inside:
        assert (x @ x + 1).tolist() == [[5] * 4] * 4
    with FlopCounterMode(display=False) as outside, accelerate(strict=True):
        x @ x
    assert stats.served == {"aten.mm.default": 1, "aten.add.Tensor": 1}
    assert inside.get_total_flops() == outside.get_total_flops() == 128


def test_a_selective_checkpoint_is_served():
    def gradient():
        x = torch.arange(4.0).view(2, 2).requires_grad_()
        policy = lambda *_, **__: CheckpointPolicy.PREFER_RECOMPUTE  # noqa: E731
        contexts = lambda: create_selective_checkpoint_contexts(policy)  # noqa: E731
        y = checkpoint(lambda x: (x @ x).sin(), x, use_reentrant=False, context_fn=contexts)
        return torch.autograd.grad(y.sum(), x)

    with accelerate(strict=True) as stats:
        found = gradient()
    assert_close(found, gradient())
    assert stats.served["aten.mm.default"] == 4


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + 0.1,
        lambda x: x.mul_(3),
        lambda x: 2 / x,
        lambda x: torch.cat([x, x]),
        lambda x: x.clone(),
        lambda x: torch.exp(torch.ones(3), out=x),
        lambda x: torch.ops.halograd.exp(x),
    ],
)
def test_negated_tensors_stay_right_during_and_after_a_block(call):
    def results():
        base = torch.tensor([1.0, -2, 3])
        return call(torch._neg_view(base)).tolist(), base.tolist()

    plain = torch.tensor([-1.0, 2, -3])
    expected = call(plain).tolist(), (-plain).tolist()
    with accelerate():
        assert_close(results(), expected)
    assert_close(results(), expected)


def test_printing_is_no_fallback():
    x = torch.rand(40, 40)
    with accelerate(strict=True):
        text = str(x)
    assert text == str(x)


def test_stats_can_show_time():
    x = torch.ones(64, 64)
    with accelerate(record_times=True) as stats:
        (x @ x).lgamma()
    assert stats.seconds.keys() == {"aten.mm.default", "aten.lgamma.default"}
    assert all(seconds > 0 for seconds in stats.seconds.values())
    assert str(stats).split()[:4] == ["op", "served", "fallbacks", "ms"]


def test_the_profiler_books_a_kernel_to_its_op():
    x = torch.ones(16, 16)
    with accelerate(strict=True), profile() as run:
        x.mm(x)
    (event,) = (event for event in run.events() if "mm" in event.name or "Mode" in event.name)
    assert (event.name, event.cpu_children) == ("aten::mm", [])
