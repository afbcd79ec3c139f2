"""CUDA tensors in PyTorch, with the library's CUDA pack.

They run on a GPU. With HALOGRAD_TEST_CUDA_DOUBLE=1 and the driver's double in LD_LIBRARY_PATH they
run on that instead, as under `./dev gpu`.
"""

import contextlib
import functools
import os
import subprocess
import sys
import weakref

import pytest
import torch

import halograd.torch
from halograd.torch import _cuda

if "HALOGRAD_TEST_CUDA_DOUBLE" in os.environ:
    from cuda_double import backend

    backend.install()
    other_stream, DEVICES = backend.other_stream, 2
    Graph, capture, synchronize = backend.Graph, backend.capture, backend.synchronize
    current_stream = backend.current_stream
elif torch.cuda.is_available():
    DEVICES = torch.cuda.device_count()
    Graph, capture, synchronize = torch.cuda.CUDAGraph, torch.cuda.graph, torch.cuda.synchronize
    current_stream = torch.cuda.current_stream

    @contextlib.contextmanager
    def other_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            # What goes to another stream then runs too early, or else is read too early.
            torch.cuda._sleep(100_000_000)
            yield
else:
    pytest.skip("PyTorch has no CUDA device", allow_module_level=True)

ours, aten = torch.ops.halograd, torch.ops.aten


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=dtype)


def on_cuda(*tensors):
    return [t.detach().to("cuda").requires_grad_(t.requires_grad) for t in tensors]


def assert_same(found, expected):
    assert found.is_cuda
    torch.testing.assert_close(found.detach().cpu(), expected.detach(), rtol=1e-4, atol=1e-5)


def in_own_process(test):
    """For a test after which CUDA cannot be used."""

    @functools.wraps(test)
    def run():
        if "HALOGRAD_TEST_ALONE" in os.environ:
            return test()
        command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::{test.__name__}"]
        variables = os.environ | {"HALOGRAD_TEST_ALONE": "1"}
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert "1 passed" in result.stdout
        return None

    return run


def classifier_step(ops, table, tokens, labels):
    """The loss and the table's gradient. Both passes check indices."""
    table = table.detach().requires_grad_()
    scores = ops._log_softmax(ops.embedding(table, tokens), 1, False)
    loss, _ = ops.nll_loss_forward(scores, labels, None, 1, -100)
    return loss, *torch.autograd.grad(loss, table, ops.ones_like(loss))


@contextlib.contextmanager
def deterministic(warn_only=False):
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def network(ops, x, weight):
    hidden = ops.relu(ops.mm(x, weight))
    return ops.sum(ops.mul(ops._softmax(hidden, 1, False), hidden), [1])


def test_results_have_atens_values_and_strides():
    x, y = random(5, 7), random(7, 5).t()
    a, b = on_cuda(x, y)
    assert_same(ours.add(a, b, alpha=2), x + 2 * y)
    assert_same(ours.mm(a[1:], b.t()), x[1:] @ y.t())
    assert ours.relu(b).stride() == y.relu().stride()
    assert ours.relu(a[:0]).is_cuda


def test_16_bits():
    x = random(3, 40).bfloat16()
    assert torch.equal(ours.mul(*on_cuda(x, x)).cpu(), x * x)


def test_numbers_and_cpu_scalars_go_with_cuda_tensors():
    x, scalar = random(6), torch.tensor(3.0)
    (a,) = on_cuda(x)
    assert_same(ours.mul(a, 2.5), x * 2.5)
    assert_same(ours.mul(scalar, a), 3 * x)


def test_in_place_and_out():
    x = random(4, 3)
    a, out = on_cuda(x, x)
    version = a._version
    assert ours.add_(a, a) is a
    assert a._version > version
    assert ours.relu.out(a, out=out) is out
    assert_same(out, (2 * x).relu())


def test_factories():
    assert_same(ours.full([3], 2.0, device=torch.device("cuda")), torch.full([3], 2.0))
    assert_same(ours.ones_like(*on_cuda(random(2))), torch.ones(2))


def test_gradients_of_two_orders():
    def derivatives(ops, *inputs):
        out = network(ops, *inputs)
        quick = torch.autograd.grad(out, inputs, out.detach(), retain_graph=True)
        first = torch.autograd.grad(out, inputs, out.detach(), create_graph=True)
        return *quick, *first, *torch.autograd.grad(first[0], inputs, inputs[0].detach())

    inputs = random(5, 6).requires_grad_(), random(6, 7).requires_grad_()
    expected = derivatives(aten, *inputs)
    for pair in zip(derivatives(ours, *on_cuda(*inputs)), expected, strict=True):
        assert_same(*pair)


def test_a_gradient_that_reads_no_cuda_tensor_but_its_cotangent():
    x = random(4, 3).requires_grad_()
    (a,) = on_cuda(x)
    ours.sum(ours.mul(a, torch.tensor(3.0))).backward()
    assert_same(a.grad, torch.full_like(x, 3))


def test_forward_mode():
    x, weight = random(5, 6), random(6, 7)
    a, b = on_cuda(x, weight)
    found = torch.func.jvp(lambda x: network(ours, x, b), (a,), (a,))
    assert_same(found[1], torch.func.jvp(lambda x: network(aten, x, weight), (x,), (x,))[1])


def test_work_goes_to_the_current_stream():
    x = random(9, 8).requires_grad_()
    with other_stream():
        (a,) = on_cuda(x)
        out = ours.mul(a, a)
        assert_same(out, x * x)
        assert_same(torch.autograd.grad(out, a, a.detach())[0], 2 * x * x)
    assert_same(ours.relu(*on_cuda(x)), x.relu())


def test_scratch_and_gradients_come_from_pytorch_and_go_back(monkeypatch):
    blocks = []

    def empty(shape, strides, dtype, index):
        made = allocate(shape, strides, dtype, index)
        if dtype == torch.uint8:
            blocks.append((weakref.ref(made), made.data_ptr()))
        return made

    allocate = _cuda.empty
    monkeypatch.setattr(_cuda, "empty", empty)
    x = random(40_000)
    (a,) = on_cuda(x.requires_grad_())
    out = ours.sum(ours.mul(a, a.detach()))
    assert blocks, "a sum this long is split, and needs scratch"
    (gradient,) = torch.autograd.grad(out, a)
    assert gradient.data_ptr() in [address for _, address in blocks]
    assert not any(block() is not None for block, _ in blocks)
    assert_same(gradient, x)


@pytest.mark.skipif(DEVICES < 2, reason="there is only one GPU")
def test_a_call_runs_on_the_device_of_its_tensors():
    x = random(5)
    result = ours.relu(x.to("cuda:1"))
    assert result.device == torch.device("cuda:1")
    assert_same(result, x.relu())
    with pytest.raises(RuntimeError, match=r"add: other: .*cuda:1"):
        ours.add(x.to("cuda:0"), result)


def test_mixed_devices_are_refused():
    x = random(5)
    (a,) = on_cuda(x)
    with pytest.raises(RuntimeError, match=r"add: other: .*cpu"):
        ours.add(a, x)
    with pytest.raises(RuntimeError, match="relu: out: is on cpu, but the result is on cuda:0"):
        ours.relu.out(a, out=x)
    with pytest.raises(NotImplementedError, match="_to_copy: device: cannot be cpu"):
        ours._to_copy(a, device=torch.device("cpu"))


@in_own_process
def test_a_bad_label_fails_pytorchs_own_next_wait():
    scores, good, bad = on_cuda(random(2, 3), torch.tensor([0, 2]), torch.tensor([0, 3]))
    loss, _ = ours.nll_loss_forward(scores, good, None, 1, -100)
    assert loss.item() == pytest.approx(-(random(2, 3)[0, 0] + random(2, 3)[1, 2]).item() / 2)
    # A GPU may be quick enough for the call itself to fail.
    with pytest.raises((RuntimeError, IndexError), match=r"device-side assert|the index 3"):
        ours.nll_loss_forward(scores, bad, None, 1, -100)[0].item()
    with pytest.raises(RuntimeError, match="device-side assert"):
        loss.item()
    with pytest.raises(IndexError, match="nll_loss_forward: target: the index 3 is outside"):
        halograd.torch.synchronize()


@in_own_process
def test_a_bad_index_in_a_replay_fails_pytorchs_own_next_wait():
    table, rows = on_cuda(random(4, 3), torch.tensor([1, 3]))
    with capture(graph := Graph()):
        ours.embedding(table, rows)
    graph.replay()
    synchronize()
    rows.copy_(torch.tensor([1, -2]))
    with pytest.raises(RuntimeError, match="device-side assert"):
        graph.replay()
        synchronize()
    with pytest.raises(IndexError, match="embedding: indices: the index -2 is outside"):
        halograd.torch.synchronize()


def test_a_captured_step_replays_on_new_values():
    batches = [
        (random(5, 4), torch.tensor([0, 4, 4]), torch.tensor([1, 3, 0])),
        (random(5, 4) * 2, torch.tensor([2, 1, 0]), torch.tensor([-100, 2, 2])),
    ]
    inputs = on_cuda(*batches[0])
    with capture(graph := Graph()):
        results = classifier_step(ours, *inputs)
    for batch in reversed(batches):
        for place, values in zip(inputs, batch, strict=True):
            place.copy_(values)
        graph.replay()
        for pair in zip(results, classifier_step(aten, *batch), strict=True):
            assert_same(*pair)


def test_a_capture_leaves_nothing_undone_for_later_calls_on_its_stream():
    x = random(3)
    (a,) = on_cuda(x)
    with other_stream():
        with capture(Graph(), stream=current_stream()):
            ours.native_layer_norm(a, [3], None, None, 1e-5)
        found = ours.native_layer_norm(a, [3], None, None, 1e-5)[0]
        assert_same(found, torch.nn.functional.layer_norm(x, [3]))


def test_what_a_replay_would_get_wrong_is_refused_and_the_capture_goes_on():
    x = random(6).abs()
    a, mask, number = on_cuda(x, x > 1, torch.tensor(2.0))
    adamw = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.0, "eps": 1e-8}
    adamw |= {"amsgrad": False, "maximize": False}
    states = [[tensor] for tensor in on_cuda(x, x, x, x)]
    refused = {
        "native_dropout: seed": lambda: ours.native_dropout(a, 0.5, True),
        "bernoulli_p: seed": lambda: ours.bernoulli_(a, 0.5),
        "_fused_adamw_: state_steps": lambda: ours._fused_adamw_(
            *states, [], [torch.tensor(1.0)], **adamw
        ),
        "index: indices0": lambda: ours.index(a, [mask]),
        "_fused_adamw_: lr": lambda: ours._fused_adamw_.tensor_lr(
            *states, [], [torch.tensor(1.0)], **adamw | {"lr": number}
        ),
    }
    with capture(graph := Graph()):
        for start, call in refused.items():
            with pytest.raises(NotImplementedError, match=f"^{start}: cannot be captured"):
                call()
        negated = ours.neg(a)
    graph.replay()
    assert_same(negated, -x)
    masks = [ours.native_dropout(*on_cuda(random(64)), 0.5, True)[1].cpu() for _ in range(2)]
    assert not torch.equal(*masks)


def test_atomic_sums_heed_use_deterministic_algorithms():
    x, rows = random(4, 3), torch.tensor([1, 1, 0, 1])
    a, out, index = on_cuda(x.requires_grad_(), x.detach(), rows)
    complaint = "{}: .* does not have a deterministic implementation"
    expected = x.index_add(0, rows, x)
    # The plan of this call is kept, and must still be refused.
    assert_same(ours.index_add(a, 0, index, a), expected)
    with deterministic():
        with pytest.raises(RuntimeError, match=complaint.format("index_add")):
            ours.index_add(a, 0, index, a)
        with pytest.raises(RuntimeError, match=complaint.format("index_add")):
            ours.index_add_(out, 0, index, a.detach())
        looked_up = ours.embedding(a, index)
        with pytest.raises(RuntimeError, match=complaint.format("embedding")):
            torch.autograd.grad(looked_up, a, out)
        torch.testing.assert_close(ours.index_add(x, 0, rows, x), expected)
    assert_same(out, x)
    with deterministic(warn_only=True), pytest.warns(match=complaint.format("index_add")):
        assert_same(ours.index_add(a, 0, index, a), expected)


def test_scatters_whose_order_cannot_show_run_under_use_deterministic_algorithms():
    x, counts, places = random(4), torch.arange(4), torch.tensor([1, 3, 0])
    a, integers, index = on_cuda(x, counts, places)
    with deterministic():
        found = ours.index_add(integers, 0, index, index)
        assert_same(found, counts.index_add(0, places, places))
        assert_same(ours.scatter.src(a, 0, index, a), x.scatter(0, places, x))
        assert_same(ours.scatter.value(a, 0, index, 2.0), x.scatter(0, places, 2.0))


def test_a_mask_indexes():
    x = random(6)
    a, mask = on_cuda(x, x > 0)
    assert_same(ours.index(a, [mask]), x[x > 0])
    assert_same(ours.index(a.requires_grad_(), [mask]), x[x > 0])


def test_an_op_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = tmp_path / "cubes.cpp"
    source.write_text("""#include <halograd/dsl.h>
        HG_OP(cubed) {
          const halograd::dsl::Tensor x = op.input("input", {op.axes("S")});
          op.output("out", x * x * x);
        }""")
    halograd.load(source, cuda=True)
    built = sorted(tmp_path.rglob("*.hgpack"))
    monkeypatch.setenv("CXX", "/no/compiler")
    halograd.load(source, cuda=True)
    assert len(built) == 2
    x = random(7).requires_grad_()
    (a,) = on_cuda(x)
    assert_same(torch.autograd.grad(ours.cubed(a), a, a.detach())[0], 3 * x**3)


def test_accelerate_leaves_cuda_tensors_to_pytorch():
    x = random(5)
    (a,) = on_cuda(x)
    with halograd.torch.accelerate() as stats:
        found = a.mul(a)
        x.relu()
        back = a.cpu()
    assert stats.served == {"aten.relu.default": 1}
    assert stats.fallbacks == {"aten.mul.Tensor": 1, "aten._to_copy.default": 1}
    assert_same(found, x * x)
    assert torch.equal(back, x)
    with halograd.torch.accelerate(strict=True):
        for refused in (a.relu, a.bernoulli_, lambda: torch._foreach_add_([a, a], 1)):
            with pytest.raises(NotImplementedError, match="not on the CPU"):
                refused()
