"""The ops and their derivatives on NumPy arrays."""

import inspect
import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import halograd
from halograd import ops


def random(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_needs_no_pytorch():
    code = (
        "import sys, numpy, halograd\n"
        "assert halograd.vjp('exp', numpy.zeros(2))[1](numpy.ones(2))[0].tolist() == [1, 1]\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64", "uint8"])
def test_keeps_the_dtype(dtype):
    a = np.arange(6).reshape(2, 3).astype(dtype)
    result = ops.add(a, a[0], alpha=2)
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, a + 2 * a[0])


def test_takes_any_strides_and_numbers():
    a = random(6, 8)
    for view in (a.T, a[::2, 1::3], a[::-1, ::-1], np.broadcast_to(a[0], (3, 8)), a[:0], a[1, 1]):
        np.testing.assert_array_equal(ops.mul(view, 2.5), view * 2.5)
    np.testing.assert_allclose(ops.sum(a, np.int64(1), keepdim=True), a.sum(1, keepdims=True))
    assert ops.sum(a, dtype=np.float32).dtype == np.float32


def test_writes_through_dlpack_without_a_copy():
    a, out = random(3, 4), np.zeros((4, 3))
    ops.neg(OnlyDLPack(a), out=OnlyDLPack(out.T))
    np.testing.assert_array_equal(out.T, -a)


def test_states_are_updated_in_place_but_not_by_derivatives():
    x, mean, var = random(8, 3), np.zeros(3), np.ones(3)
    halograd.vjp(ops.native_batch_norm, x, None, None, mean, var, True)
    assert not mean.any()
    ops.native_batch_norm(x, None, None, mean, var, True, momentum=0.5)
    np.testing.assert_allclose(mean, x.mean(0) / 2)


def test_read_only_arrays_are_read_but_never_written():
    x, frozen, var = random(8, 3), np.zeros(3), np.ones(3)
    frozen.flags.writeable = False
    np.testing.assert_array_equal(ops.add(var, frozen), var)
    for target in (frozen, OnlyDLPack(frozen)):
        with pytest.raises(ValueError, match="neg: out: is written, but is read-only"):
            ops.neg(var, out=target)
    with pytest.raises(ValueError, match="running_mean: is written, but is read-only"):
        ops.native_batch_norm(x, None, None, frozen, var, True)
    assert not frozen.any()
    assert (var == 1).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.mm(random(2, 3), random(2, 3)), ValueError, "mm: mat2"),
        (lambda: ops.sum(random(2), 3), IndexError, "sum: dim"),
        (lambda: ops.mm(random(2, 2)), TypeError, "mm: mat2: is missing"),
        (lambda: ops.neg([1.0]), TypeError, "neg: self: must be an array, not list"),
        (lambda: ops.neg(random(2), axis=0), TypeError, "no argument named axis"),
        (lambda: ops.sum(random(2), "x"), TypeError, "sum: dim"),
        (lambda: ops.neg(np.ones(2, complex)), NotImplementedError, "neg: self"),
        (lambda: ops.neg(np.ones(2, ">f4")), NotImplementedError, "neg: self: .*big-endian"),
        (lambda: ops.neg(np.ones(2, object)), NotImplementedError, "neg: self: .*dtype object"),
        (lambda: ops.neg(np.array(["a"])), NotImplementedError, "neg: self: .*dtype <U1"),
        (lambda: ops.neg(np.ones(2, "M8[s]")), NotImplementedError, "neg: self: .*datetime64"),
        (lambda: ops.neg(np.ones(2, "f4,u1")["f0"]), NotImplementedError, "neg: self: .*strides"),
        (lambda: ops.neg(random(2), out=np.ones(3)), ValueError, "neg: out"),
        (lambda: ops.rellu, AttributeError, "relu"),
        (lambda: halograd.vjp(ops.eq, random(2), random(2)), NotImplementedError, "no derivative"),
        (lambda: halograd.jvp(ops.exp, (random(2),), (random(3),)), ValueError, "tangent"),
    ],
)
def test_errors_name_the_op_and_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "place"),
    [
        (lambda m: ops.sum(m), "sum: self"),
        (lambda m: ops.cat([m.data, m]), "cat: tensors"),
        (lambda m: ops.neg(m.data, out=m), "neg: out"),
        (lambda m: ops.add(m.data, m[1]), "add: other"),
        (lambda m: ops.add(m.data, 1, alpha=m[1:]), "add: alpha"),
        (lambda m: halograd.vjp(ops.add, m.data, 1, alpha=m[1]), "add: alpha"),
        (lambda m: halograd.vjp(ops.exp, m.data)[1](m), "exp: cotangents"),
        (lambda m: halograd.jvp(ops.exp, (m.data,), (m,)), "exp: the tangent of self"),
    ],
)
def test_masked_arrays_are_refused(call, place):
    with pytest.raises(TypeError, match=f"{place}: is a masked array"):
        call(np.ma.array([1.0, 2.0], mask=[False, True]))


def test_vjp():
    a, b, g = random(2, 3), random(3, 4), random(2, 4)
    out, pull_back = halograd.vjp(ops.addmm, g[0], a, b, 2.0, alpha=3)
    np.testing.assert_allclose(out, 2 * g[0] + 3 * a @ b)
    *gradients, of_beta = pull_back(g)
    assert of_beta is None
    for found, expected in zip(gradients, (2 * g.sum(0), 3 * g @ b.T, 3 * a.T @ g), strict=True):
        np.testing.assert_allclose(found, expected)


def test_gradients_of_a_list_own_their_memory():
    g = random(5)
    ((first, second),) = halograd.vjp(ops.cat, [random(2), random(3)])[1](g)
    np.testing.assert_array_equal(np.concatenate([first, second]), g)
    assert not np.shares_memory(first, g)


def test_jvp():
    a, b, db = random(2, 3), random(3, 4), random(4, 3).T
    out, tangent = halograd.jvp(ops.mm, (a, b), (None, db))
    np.testing.assert_allclose(out, a @ b)
    np.testing.assert_allclose(tangent, a @ db)
    x = random(1, 4, 4)
    _, (values, indices) = halograd.jvp("max_pool2d_with_indices", (x,), (2 * x,), kernel_size=4)
    assert (values.item(), indices) == (2 * x.max(), None)


def test_an_integer_or_bool_result_has_no_tangent():
    x = np.array([-1.0, 2.0])
    for op, others, expected in (("gt", (0,), [False, True]), ("argmax", (), 1)):
        result, tangent = halograd.jvp(op, (x, *others), (x,))
        assert (result.tolist(), tangent) == (expected, None)
    with pytest.raises(ValueError, match="gt: self: its tangent must be"):
        halograd.jvp(ops.gt, (x, 0), (random(3),))


def test_ops_describe_themselves():
    assert {"add", "mm", "convolution"} <= set(dir(ops))
    assert list(inspect.signature(ops.add).parameters) == ["self", "other", "alpha", "out"]
    assert "Has a VJP and a JVP" in ops.add.__doc__
    assert pickle.loads(pickle.dumps(ops.add)) is ops.add


def test_kernels_release_the_gil():
    a, order = random(600, 600), []
    start = threading.Event()
    other = threading.Thread(target=lambda: (start.wait(), order.append("other thread")))
    other.start()
    interval = sys.getswitchinterval()
    # Now only a call that releases the GIL lets the other thread run.
    sys.setswitchinterval(1000)
    try:
        start.set()
        deadline = time.monotonic() + 10
        while not order and time.monotonic() < deadline:
            ops.mm(a, a)
        assert order
    finally:
        sys.setswitchinterval(interval)
        other.join()
