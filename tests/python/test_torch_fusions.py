"""accelerate() runs a large cross-entropy or RMS norm as one op, and users cannot tell."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

from halograd.torch import accelerate

ROWS, COLUMNS = 67, 1003
GENERATOR = torch.Generator().manual_seed(0)
SCORES = torch.randn(ROWS, COLUMNS, generator=GENERATOR)
WEIGHT = torch.rand(COLUMNS, generator=GENERATOR) + 0.5
TARGET = torch.arange(ROWS) * 13 % COLUMNS
MASKED = torch.arange(COLUMNS) % 13 == 1

FUSED = {
    "rms_norm": lambda x, w: F.rms_norm(x, [COLUMNS], w),
    "rms_norm/all": lambda x, _: F.rms_norm(x, x.shape, eps=0.5),
    "cross_entropy": lambda x, _: F.cross_entropy(x, TARGET),
    "cross_entropy/strided": lambda x, _: F.cross_entropy(x.t().contiguous().t(), TARGET),
    "cross_entropy/weighted": lambda x, w: F.cross_entropy(x, TARGET, w.detach(), ignore_index=13),
    "cross_entropy/each": lambda x, _: F.cross_entropy(x, TARGET, reduction="none"),
    "cross_entropy/ignored": lambda x, _: F.cross_entropy(x, TARGET * 0 - 100, reduction="sum"),
    "cross_entropy/masked": lambda x, _: F.cross_entropy(x.masked_fill(MASKED, -torch.inf), TARGET),
}
APART = {
    "small": lambda x, w: F.rms_norm(x[:2], [COLUMNS], w),
    "transposed": lambda x, _: F.rms_norm(x.t(), [ROWS]),
    "smoothed": lambda x, _: F.cross_entropy(x, TARGET, label_smoothing=0.1),
    "probabilities": lambda x, _: F.cross_entropy(x, x.detach().softmax(1)),
    "pixels": lambda x, _: F.cross_entropy(x[..., None], TARGET[:, None]),
    "vmap": lambda x, w: torch.vmap(lambda y: F.rms_norm(y, [COLUMNS], w))(x.expand(2, -1, -1)),
}


def inputs(dtype=torch.float64):
    return [tensor.to(dtype, copy=True).requires_grad_() for tensor in (SCORES, WEIGHT)]


def two_orders(function):
    variables = inputs()
    y = function(*variables)
    first = torch.autograd.grad(y.sin().sum(), variables, create_graph=True, materialize_grads=True)
    second = torch.autograd.grad(first[0].square().sum(), variables, materialize_grads=True)
    return y, first, second


def fused_ops(stats):
    return {name for name in stats.served if "rms_norm" in name or "cross_entropy" in name}


@pytest.mark.parametrize("case", FUSED)
def test_a_fused_op_agrees_to_the_second_order(case):
    with accelerate(strict=True) as stats:
        found = two_orders(FUSED[case])
    name = f"halograd.{case.partition('/')[0]}"
    assert {name, f"{name} (vjp)"} <= fused_ops(stats)
    torch.testing.assert_close(found, two_orders(FUSED[case]), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("case", APART)
def test_other_calls_stay_apart(case):
    with accelerate() as stats:
        found = APART[case](*inputs())
    assert not fused_ops(stats)
    torch.testing.assert_close(found, APART[case](*inputs()), check_stride=True)


@pytest.mark.parametrize("case", ["rms_norm", "cross_entropy"])
def test_inference_autocast_and_forward_mode(case):
    def results():
        with torch.inference_mode():
            inferred = FUSED[case](*inputs(torch.float32))
        with torch.autocast("cpu"):
            cast = FUSED[case](*inputs(torch.bfloat16))
        with torch.autograd.forward_ad.dual_level():
            duals = [torch.autograd.forward_ad.make_dual(x, x.detach().cos()) for x in inputs()]
            return inferred, cast, torch.autograd.forward_ad.unpack_dual(FUSED[case](*duals))[1]

    with accelerate(strict=True):
        found = results()
    torch.testing.assert_close(found, results())


def test_errors_are_atens():
    x, w = inputs()
    with accelerate(strict=True):
        with pytest.raises(IndexError):
            F.cross_entropy(x, TARGET + COLUMNS)
        with pytest.raises(ValueError, match="batch_size"):
            F.cross_entropy(x, TARGET[1:])
        with pytest.raises(RuntimeError, match="not differentiable"):
            F.cross_entropy(x, TARGET, w)


def test_a_checkpoint_may_run_again_outside():
    x, w = inputs()
    with accelerate(strict=True):
        y = checkpoint(FUSED["rms_norm"], x, w, use_reentrant=False)
    expected = torch.autograd.grad(FUSED["rms_norm"](x, w).sum(), (x, w))
    torch.testing.assert_close(torch.autograd.grad(y.sum(), (x, w)), expected)


def test_tracers_still_see_atens_ops():
    with accelerate():
        pass
    x, w = inputs(torch.float32)
    with FakeTensorMode() as mode:
        assert FUSED["rms_norm"](mode.from_tensor(x), mode.from_tensor(w)).shape == x.shape

    def loss(x, w):
        return F.cross_entropy(F.rms_norm(x, [COLUMNS], w), TARGET)

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(x, w), loss(x, w))


def after_writes(function, dtype, variables, overwritten, through_data):
    """Three orders of gradients, for which one tensor is overwritten as soon as it has served."""

    def used(name, tensor):
        if name == overwritten:
            (tensor.data if through_data else tensor.detach()).mul_(-3)

    leaves = dict(zip("xw", inputs(dtype), strict=True))
    x, w = (leaf.clone() if name in variables else leaf.detach() for name, leaf in leaves.items())
    y, found = function(x, w), []
    used("x", x)
    used("w", w)
    for order in range(3):
        found.append(y.detach().clone())
        used(f"result {order}", y)
        if not y.requires_grad:
            break
        seed = SCORES.flatten()[: y.numel()].view(y.shape).to(dtype, copy=True)
        (y,) = torch.autograd.grad(
            y, leaves[variables[0]], seed, create_graph=True, materialize_grads=True
        )
        used(f"cotangent {order}", seed)
    return [*found, y.detach()]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("case", "variables"),
    [
        *(("rms_norm", variables) for variables in ("x", "w", "xw")),
        *((case, "x") for case in ("rms_norm/all", "cross_entropy/weighted", "cross_entropy/each")),
    ],
)
def test_what_may_be_overwritten_in_eager_may_be_here(case, variables, dtype):
    run = functools.partial(after_writes, FUSED[case], dtype, variables)
    with accelerate(strict=True):
        expected = run(None, False)
    allowed = []
    for name in ("x", "w", *(f"{kind} {n}" for kind in ("result", "cotangent") for n in range(3))):
        try:
            run(name, False)
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
            continue
        allowed.append(name)
        for through_data in (False, True):
            with accelerate(strict=True):
                found = run(name, through_data)
            torch.testing.assert_close(found, expected, rtol=0, atol=0, msg=name)
    assert "result 0" in allowed


def test_scores_may_change_after_the_loss():
    x = torch.zeros(512, 256, requires_grad=True)
    with accelerate(strict=True) as stats:
        scores = x + 1
        loss = F.cross_entropy(scores, torch.zeros(512, dtype=torch.int64), reduction="sum")
        scores.mul_(3)
        loss.backward()
    assert x.grad[0, 0].item() == pytest.approx(1 / 256 - 1)
    assert "halograd.cross_entropy (vjp)" in fused_ops(stats)


def test_nothing_is_copied_that_nobody_may_change():
    x, w = inputs()
    with accelerate(strict=True) as stats:
        FUSED["rms_norm"](x, w).backward(x.detach())
        with torch.no_grad():
            FUSED["cross_entropy"](x, w)
    assert "aten.clone.default" not in stats.served
