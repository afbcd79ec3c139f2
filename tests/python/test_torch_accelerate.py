"""accelerate(): what it counts, and that user code cannot tell its results from ATen's."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

from halograd.torch import accelerate

assert_close = torch.testing.assert_close


SGD_OPTIONS = dict.fromkeys(["weight_decay", "momentum", "dampening"], 0.0) | {"lr": 0.5}
SGD_OPTIONS |= dict.fromkeys(["nesterov", "maximize", "is_first_step"], False)


def test_counts_and_prints_by_op():
    x = torch.rand(2, 3)
    with accelerate() as stats:
        (x + x + x).t()[0, 0].item()
        torch.empty(3).unsafe_split(1)
        x.lgamma()
    assert stats.served == {"aten.add.Tensor": 2}
    assert stats.fallbacks == {"aten.lgamma.default": 1}
    assert [line.split() for line in str(stats).splitlines()] == [
        ["op", "served", "fallbacks"],
        ["aten.lgamma.default", "0", "1"],
        ["aten.add.Tensor", "2", "0"],
        ["total", "2", "1"],
    ]


def test_strict_names_the_op_and_writes_nothing():
    x = torch.ones(2)
    with pytest.raises(NotImplementedError, match=r"aten\.lgamma_"), accelerate(strict=True):
        x.lgamma_()
    assert x.tolist() == [1, 1]


def test_counts_halograds_own_ops_as_served():
    x = torch.rand(3, requires_grad=True)
    with accelerate(strict=True) as stats:
        torch.autograd.grad(torch.ops.halograd.exp(x), x, x)
    assert stats.served == {"halograd.exp": 1, "halograd.exp (vjp)": 1}


@pytest.mark.parametrize("form", [{"foreach": False}, {"foreach": True}, {"fused": True}])
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (torch.optim.SGD, {"momentum": 0.9}),
        (torch.optim.Adam, {"amsgrad": True}),
        (torch.optim.AdamW, {}),
    ],
)
def test_trains_as_pytorch_does(optimizer, options, form):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    x, y = torch.randn(6, 5).double(), torch.randint(3, (6,))

    def train():
        own = copy.deepcopy(model).double()
        steps = optimizer(own.parameters(), lr=0.05, **options, **form)
        for _ in range(3):
            steps.zero_grad()
            F.cross_entropy(own(x), y).backward()
            torch.nn.utils.clip_grad_norm_(own.parameters(), 0.5, foreach=form.get("foreach"))
            steps.step()
        return list(own.parameters())

    with accelerate(strict=True):
        found = train()
    assert_close(found, train())


LAYOUT_CASES = {
    "relu": torch.relu,
    "broadcast": lambda x: x[:1, :, :1] * x,
    "scalar": lambda x: 1 - x,
    "rsub": lambda x: torch.rsub(x, x[0].contiguous()),
    "where": lambda x: torch.where(x > 0, x[0], 0),
    "clone": torch.clone,
    "contiguous": torch.Tensor.contiguous,
    "to": lambda x: x.to(torch.float64, memory_format=torch.channels_last),
    "zeros_like": torch.zeros_like,
    "sum": lambda x: x.sum(1),
    "softmax": lambda x: x.log_softmax(1),
    "cat": lambda x: torch.cat([x, x], 1),
    "pad": lambda x: F.pad(x, (1, 1)),
    "crop": lambda x: F.pad(x, (-1, 0, 0, -1)),
    "stack": lambda x: torch.stack([x, x], 2),
    "index": lambda x: x[torch.tensor([1, 0])],
    "index/apart": lambda x: x[:, torch.tensor([1, 0]), :, torch.tensor([[1, 0], [2, 3]]).t()],
    "index/mask": lambda x: x[:, torch.ones(3, 4, dtype=torch.bool)],
    "conv1d": lambda x: F.conv1d(x[0], x[1]),
    "conv": lambda x: F.conv2d(x, torch.ones(2, 3, 2, 2)),
    "pool": lambda x: F.max_pool2d(x, 2),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "layer_norm": lambda x: F.layer_norm(x, [5]),
}


@pytest.mark.parametrize("case", LAYOUT_CASES)
def test_results_have_atens_strides(case):
    for order, step in itertools.product(itertools.permutations(range(4)), (1, 2)):
        x = torch.empty_permuted((2, 3, 4, 5 * step), order).normal_()[..., ::step]
        with accelerate(strict=True):
            found = LAYOUT_CASES[case](x)
        expected = LAYOUT_CASES[case](x)
        assert found.stride() == expected.stride(), x.stride()
        assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_follows_the_default_dtype():
    def results():
        x = torch.tensor([1, 2])
        made = torch.ones(2), torch.arange(0, 1, 0.1), x.clone().bernoulli_(1)
        return x / 3, x + 0.1, x.sqrt(), *made

    torch.set_default_dtype(torch.float64)
    try:
        with accelerate(strict=True):
            found = results()
        expected = results()
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(found, expected, rtol=1e-15, atol=0)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x[1:].add_(x[:-1]),
        lambda x: x[:1].expand(3).add_(1),
        lambda x: x.view(2, 2).add_(x.view(2, 2).t()),
        lambda x: torch.cat([x[:2], x[:2]], out=x),
        lambda x: x[:2].add_(torch.ones(2, 2)),
        lambda x: x.view(torch.int32).mul_(0.5),
        lambda x: x.fill_(1e300),
        lambda x: x.view(torch.int8).masked_fill_(torch.tensor(True), 128),
    ],
)
def test_refuses_the_writes_that_aten_refuses(write):
    x = torch.arange(4.0)
    with pytest.raises(RuntimeError):
        write(x)
    with pytest.raises(RuntimeError), accelerate():
        write(x)
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(x),
        lambda x: x.mul_(torch.ones(4).double() / 3),
        lambda x: x.eq_(1),
        lambda x: torch.full([4], 2.5, out=x),
        lambda x: x[::2].add_(x[1::2]),
        lambda x: torch.exp(x.double(), out=x),
        lambda x: torch.sum(torch.ones(4, 2).long(), 1, out=x),
        lambda x: torch._foreach_add_([x], 1),
        lambda x: torch._fused_sgd_([x], [x + 1], [], **SGD_OPTIONS),
        lambda x: F.batch_norm(torch.ones(2, 4), x, x + 1, training=True),
        lambda x: torch._foreach_mul_([x[:2], x[2:]], [2, 3]),
    ],
)
def test_writes_and_counts_versions_as_aten_does(write):
    found, expected = torch.arange(4.0), torch.arange(4.0)
    with accelerate(strict=True):
        write(found)
    write(expected)
    assert_close(found, expected)
    assert found._version == expected._version


@pytest.mark.parametrize(
    "call",
    [
        lambda ops, x: ops.div(x.bool(), x.bool(), rounding_mode="floor"),
        lambda ops, x: ops.lerp(x, x.double(), 0.5),
        lambda ops, x: ops.lerp_(x, x, x.double()),
        lambda ops, x: ops._foreach_lerp([x], [x.double()], 0.5),
        lambda ops, x: ops.addcdiv(x, x.long(), x.bool()),
        lambda ops, x: ops.hardtanh(x.byte()),
        lambda ops, x: ops.linalg_vector_norm(x.half(), dtype=torch.bfloat16),
        lambda ops, x: ops.linalg_vector_norm(x.long(), dtype=torch.float32),
        lambda ops, x: ops.native_batch_norm(x[:0], None, None, None, None, True, 0.1, 1e-5),
    ],
)
def test_refuses_what_aten_refuses_although_it_could_compute_it(call):
    x = torch.ones(2, 2)
    with pytest.raises(RuntimeError) as theirs:
        call(torch.ops.aten, x)
    with pytest.raises(theirs.type), accelerate(strict=True):
        call(torch.ops.aten, x)
    with pytest.raises(theirs.type):
        call(torch.ops.halograd, x)


def test_out_is_resized():
    x, empty, wrong = torch.rand(2, 3).t(), torch.empty(0), torch.empty(5)
    with accelerate(strict=True):
        torch.neg(x, out=empty)
        with pytest.warns(UserWarning, match="An output with one or more elements was resized"):
            torch.neg(x, out=wrong)
    assert_close([empty, wrong], [-x, -x], check_stride=True)


def test_inference_mode_and_autocast():
    model = torch.nn.Sequential(
        torch.nn.Conv2d(2, 3, 2), torch.nn.Flatten(), torch.nn.Linear(12, 2)
    )
    x = torch.randn(4, 2, 3, 3).contiguous(memory_format=torch.channels_last)
    for context, tolerance in ((torch.inference_mode(), 1e-5), (torch.autocast("cpu"), 2e-2)):
        with context:
            with accelerate(strict=True) as stats:
                found = model(x)
            assert_close(found, model(x), rtol=tolerance, atol=tolerance)
        assert {"aten.convolution.default", "aten.addmm.default"} <= set(stats.served)


@pytest.mark.parametrize(
    "x",
    [
        torch.randn(2, 2, dtype=torch.complex64).conj(),
        torch._neg_view(torch.randn(2, 2)),
        torch.eye(2).to_sparse(),
        torch.ones(2, 2, dtype=torch.uint16),
        TwoTensor(torch.ones(2), torch.zeros(2)),
    ],
    ids=["conjugate", "negated", "sparse", "uint16", "subclass"],
)
def test_other_tensors_fall_back(x):
    with accelerate() as stats:
        found = x.clone()
    assert stats.fallbacks == {"aten.clone.default": 1}
    assert_close(found, x)


def test_fake_tensors_stay_fake():
    with FakeTensorMode() as mode, accelerate() as stats:
        result = torch.ones(3) + 1
    assert result.fake_mode is mode
    assert not stats.served


def test_a_loop_falls_back_for_single_entries():
    xs = [torch.ones(2), torch.ones(2, dtype=torch.complex64), torch.ones(2)]
    with accelerate() as stats:
        torch._foreach_add_(xs, 1)
    assert [x.tolist() for x in xs] == [[2, 2]] * 3
    assert stats.served == stats.fallbacks == {"aten._foreach_add_.Scalar": 1}


def test_randomness_follows_pytorchs_generator():
    x = torch.ones(1000)

    def draws():
        torch.manual_seed(1)
        with accelerate(strict=True):
            own = torch.empty(1000).bernoulli_(0.5, generator=torch.Generator().manual_seed(2))
            return F.dropout(x), F.dropout(x), torch.ops.halograd.bernoulli.p(x, 0.5), own

    first = draws()
    assert_close(draws(), first)
    assert not torch.equal(first[0], first[1])
    assert all(400 < mask.count_nonzero() < 600 for mask in first)


def test_forward_mode_needs_no_fallback():
    x, y = torch.randn(3), torch.randn(3)
    with accelerate(strict=True):
        tangent = torch.func.jvp(lambda x: x * y + y, (x,), (x,))[1]
    assert_close(tangent, x * y)
