"""torch.ops.halograd under every way of differentiating, compared by value with ATen."""

import gc
import weakref

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import halograd.torch  # noqa: F401

aten, ours = torch.ops.aten, torch.ops.halograd


def random(*shape):
    seed = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, dtype=torch.float64, generator=seed)


def in_place(o, x, y):
    z = o.mul(x, 2)
    o.mul_(z[1:], y)
    return o.exp_(z)


def batch_norm(o, x, w):
    return o.native_batch_norm(x, w, None, None, None, True, 0.1, 1e-5)[0]


CASES = {
    "broadcast": (lambda o, x, y: o.div(o.mul(x, y), o.exp(y)), [(2, 3), (3,)]),
    "same_twice": (lambda o, x: o.mul(o.add(x, x, alpha=2), x), [(3,)]),
    "scalars": (lambda o, x: o.mul(o.rsub(x, 2.5), o.div(x, 3)), [(2, 2)]),
    "addmm": (lambda o, c, a, b: o.addmm(c, a, b, alpha=2), [(2,), (3, 4), (4, 2)]),
    "softmax": (lambda o, x: o._log_softmax(x, 0, False), [(3, 2)]),
    "layer_norm": (lambda o, x, w: o.native_layer_norm(x, [3], w, None, 1e-5)[0], [(2, 3), (3,)]),
    "batch_norm": (batch_norm, [(4, 2), (2,)]),
    "cat": (lambda o, x, y: o.exp(o.cat([x, y, x], 1)), [(2, 1), (2, 2)]),
    "sum": (lambda o, x: o.exp(o.sum(x, [0])), [(2, 3)]),
    "pool": (lambda o, x: o.exp(o.max_pool2d_with_indices(x, [2, 2])[0]), [(1, 2, 4)]),
    "convolution": (
        lambda o, x, w: o.convolution(x, w, None, [1, 1], [1, 0], [1, 1], False, [0, 0], 1),
        [(1, 2, 2, 3), (1, 2, 2, 2)],
    ),
    "in_place": (in_place, [(3, 2), (2,)]),
}


def every(inputs):
    return tuple(range(len(inputs)))


def backward(f, inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    out = f(*leaves)
    return torch.autograd.grad(out, leaves, random(*out.shape))


def third_order(f, inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    total = f(*leaves).sin().sum()
    for _ in range(3):
        gradients = torch.autograd.grad(total, leaves, create_graph=True)
        total = sum(gradient.sin().sum() for gradient in gradients)
    return gradients


def dual(f, inputs):
    with forward_ad.dual_level():
        out = f(*(forward_ad.make_dual(x, x.cos()) for x in inputs))
        return tuple(forward_ad.unpack_dual(out))


def dual_over_backward(f, inputs):
    with forward_ad.dual_level():
        leaves = [forward_ad.make_dual(x.clone().requires_grad_(), x.cos()) for x in inputs]
        gradients = torch.autograd.grad(f(*leaves).sin().sum(), leaves)
        return [forward_ad.unpack_dual(gradient).tangent for gradient in gradients]


def batched(f, inputs):
    first = torch.stack([inputs[0], inputs[0].cos()], -1)
    return func.vmap(f, (-1, *[None] * (len(inputs) - 1)))(first, *inputs[1:])


def per_sample(f, inputs):
    gradient = func.grad(lambda *x: f(*x).sin().sum(), every(inputs))
    return func.vmap(gradient)(*(torch.stack([x, x.cos(), -x]) for x in inputs))


def nested(outer, inner):
    return lambda f, x: outer(inner(f, every(x)), every(x))(*x)


TRANSFORMS = {
    "backward": backward,
    "dual": dual,
    "dual_over_backward": dual_over_backward,
    "vmap": batched,
    "per_sample": per_sample,
    "jacrev": lambda f, x: func.jacrev(f, every(x))(*x),
    "jacfwd": lambda f, x: func.jacfwd(f, every(x))(*x),
    "vectorized": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "rev_rev": nested(func.jacrev, func.jacrev),
    "fwd_rev": nested(func.jacfwd, func.jacrev),
    "rev_fwd": nested(func.jacrev, func.jacfwd),
    "fwd_fwd": nested(func.jacfwd, func.jacfwd),
    "third_order": third_order,
}


def normalized(x, dim):
    return (x - x.mean(dim, True)) / (x.var(dim, correction=0, keepdim=True) + 1e-5).sqrt()


# In some higher orders ATen's own norms are wrong, and its in-place ops raise.
FORMULAS = {
    "layer_norm": lambda _, x, w: w * normalized(x, 1),
    "batch_norm": lambda _, x, w: w * normalized(x, 0),
    "in_place": lambda _, x, y: (2 * torch.cat([x[:1], x[1:] * y])).exp(),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.sweep(3)
def test_matches_aten(case, transform):
    f, shapes = CASES[case]
    reference = FORMULAS.get(case, f)
    inputs = tuple(random(*shape) for shape in shapes)
    found = TRANSFORMS[transform](lambda *x: f(ours, *x), inputs)
    expected = TRANSFORMS[transform](lambda *x: reference(aten, *x), inputs)
    torch.testing.assert_close(found, expected)


def test_a_missing_derivative_raises_in_both_modes():
    x, target, weight = random(2, 3), torch.tensor([0, 2]), random(3).abs()

    def loss(w):
        return ours.nll_loss_forward(x, target, w, 1, -100)[0]

    with pytest.raises(NotImplementedError, match="weight"):
        backward(loss, [weight])
    with pytest.raises(NotImplementedError, match="weight"):
        dual(loss, [weight])
    with pytest.raises(NotImplementedError, match="weight"):
        func.jvp(loss, (weight,), (weight,))


def test_tangents_survive_a_level_that_python_does_not_know_of():
    x = random(3)
    level = torch._C._enter_dual_level()
    try:
        tangent = torch._unpack_dual(ours.exp(torch._make_dual(x, x, level)), level).tangent
    finally:
        torch._C._exit_dual_level(level=level)
    torch.testing.assert_close(tangent, x * x.exp())


def test_only_what_backward_reads_is_guarded():
    x = random(3).requires_grad_()
    total = ours.add(x, x)
    ours.relu_(total).sum().backward()
    torch.testing.assert_close(x.grad, 2.0 * (x > 0).double())
    y = ours.exp(x)
    ours.mul_(y.detach(), 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_overwritten_input_is_kept_or_refused():
    x = random(3).requires_grad_()
    y = x.clone()
    (gradient,) = torch.autograd.grad(ours.sin_(ours.mul_(y, y)).sum(), x)
    torch.testing.assert_close(gradient, 2 * x * (x * x).cos())
    y = x.clone()
    ours.mul_(y, y.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_writes_follow_autograds_rules():
    x = random(3).requires_grad_()
    with pytest.raises(RuntimeError, match="leaf Variable"):
        ours.mul_(x, 2)
    with pytest.raises(RuntimeError, match="out="):
        ours.exp.out(x, out=random(3))
    torch.testing.assert_close(x, random(3))


def test_states_are_updated_once_under_autograd():
    x, mean, var = random(4, 2).requires_grad_(), torch.zeros(2).double(), torch.ones(2).double()
    ours.native_batch_norm(x, None, None, mean, var, True, 0.5, 1e-5)[0].sum().backward()
    torch.testing.assert_close(mean, x.detach().mean(0) / 2)
    assert mean._version == 1


def test_dropout_uses_one_mask_in_every_order():
    x = random(64).requires_grad_()
    y, mask = ours.native_dropout(x, 0.5, True)
    (first,) = torch.autograd.grad((y * y).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)
    torch.testing.assert_close((first, second), (8 * x * mask, 8.0 * mask.double()))
    (y, mask), (tangent, _) = func.jvp(
        lambda x: [t.double() for t in ours.native_dropout(x, 0.5, True)], (x,), (x,)
    )
    torch.testing.assert_close((y, tangent), (2 * x * mask,) * 2)


def test_vmap_applies_its_rules_for_randomness():
    def masks(randomness):
        draw = func.vmap(lambda _: ours.bernoulli.p(torch.ones(64), 0.5), randomness=randomness)
        return draw(torch.ones(2))

    assert torch.equal(*masks("same"))
    assert not torch.equal(*masks("different"))
    with pytest.raises(RuntimeError, match="randomness"):
        masks("error")


def test_a_graph_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        x = random(3).requires_grad_()
        y = ours.exp(x)
        (gradient,) = torch.autograd.grad(y, x, y, create_graph=True)
        torch.autograd.grad(gradient.sum(), x, create_graph=True)
        storage = weakref.ref(y.untyped_storage())
        del y, gradient
        assert storage() is None
    finally:
        gc.enable()


STEPS = {
    "gt": lambda o, x: o.where(o.gt(x, 0), x, o.mul(x, 2)),
    "le": lambda o, x: o.mul(o.exp(x), o.le(x, o.sin(x))),
    # ATen's own in-place form raises at the second order.
    "eq_": lambda o, x: o.add((o.eq_ if o is ours else o.eq)(o.mul(x, 0), 0), o.exp(x)),
    "argmax": lambda o, x: o.exp(o.gather(x, 1, o.argmax(x, 1, True))),
    "any": lambda o, x: o.mul(o.exp(x), o.any(x)),
    "to_integer": lambda o, x: o.mul(o.exp(x), o._to_copy(o.mul(x, 3), dtype=torch.int64)),
}


@pytest.mark.parametrize(
    "transform", ["dual", "dual_over_backward", "jacfwd", "fwd_fwd", "rev_fwd"]
)
@pytest.mark.parametrize("case", STEPS)
def test_an_integer_or_bool_result_has_no_tangent(case, transform):
    found, expected = (
        TRANSFORMS[transform](lambda x, o=o: STEPS[case](o, x), (random(2, 3),))
        for o in (ours, aten)
    )
    torch.testing.assert_close(found, expected)
