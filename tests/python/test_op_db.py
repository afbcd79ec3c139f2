"""PyTorch's own samples, with and without accelerate()."""

from dataclasses import replace

import pytest
import torch

import halograd.torch
from conformance import calls, entries
from conformance.entries import ENTRIES, SERVED

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = {
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "i64": torch.int64,
    "i32": torch.int32,
    "u8": torch.uint8,
    "bool": torch.bool,
}
MAIN_DTYPES = (torch.float32, torch.float64, torch.bfloat16)
FLOAT32 = [name for name, entry in ENTRIES.items() if entries.supports(entry, torch.float32)]
NO_FLOATS = [name for name in ENTRIES if name not in FLOAT32]
# A few entries have over a thousand samples. All of them run in float32.
MOST_SAMPLES = 40


def served_where(condition):
    return [name for name in SERVED if condition(ENTRIES[name])]


def some_samples(name, dtype):
    return entries.spread(
        entries.samples(ENTRIES[name], dtype), MOST_SAMPLES if dtype in MAIN_DTYPES else 12
    )


def check(tally):
    assert tally.compared, "ATen itself ran no sample"
    if tally.problems:
        pytest.fail(tally.report(), pytrace=False)


def test_enough_entries_are_served():
    assert set(SERVED) <= set(FLOAT32)
    assert len(set(SERVED)) >= 270


@pytest.mark.parametrize("name", FLOAT32)
def test_float32(name):
    entry = ENTRIES[name]
    chosen = entries.samples(entry, torch.float32)
    tally = entries.forward_and_backward(entry, chosen)
    check(tally)
    if name in SERVED:
        assert not tally.fallbacks


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in SERVED + NO_FLOATS
        for dtype in DTYPES
        if entries.supports(ENTRIES[name], DTYPES[dtype])
    ],
)
@pytest.mark.sweep(11)
def test_other_dtypes(name, dtype):
    check(entries.forward_and_backward(ENTRIES[name], some_samples(name, DTYPES[dtype])))


@pytest.mark.parametrize("name", [name for name in SERVED if name != "view_as_complex"])
@pytest.mark.sweep(5)
def test_noncontiguous(name):
    """view_as_complex takes no such input."""
    strided = [call.noncontiguous() for call in some_samples(name, torch.float32)]
    check(entries.forward_and_backward(ENTRIES[name], strided))


@pytest.mark.parametrize("name", served_where(lambda entry: entry.reference_inputs_func))
@pytest.mark.sweep(5)
def test_special_values_and_mixed_dtypes(name):
    extended = entries.samples(ENTRIES[name], torch.float32, extended=True)
    small = [call for call in extended if all(t.numel() < 50_000 for t in call.tensors())]
    if name == "int":
        # ATen casts as C++ does, so the result for a float that int32 cannot hold is undefined.
        small = [call.map(lambda x: x.where(x.abs() < 2**31, 0)) for call in small]
    check(entries.compare(ENTRIES[name], calls.values, entries.spread(small, 200)))


@pytest.mark.parametrize("name", served_where(lambda entry: entry.supports_forward_ad))
@pytest.mark.sweep(5)
def test_tangents(name):
    check(entries.compare(ENTRIES[name], calls.tangents, some_samples(name, torch.float32)))


@pytest.mark.parametrize("name", served_where(lambda entry: entry.inplace_variant))
def test_in_place(name):
    entry = ENTRIES[name]
    # float_power always gives float64.
    chosen = some_samples(name, torch.float64 if name == "float_power" else torch.float32)
    in_place = [replace(call, function=entry.inplace_variant) for call in chosen]
    check(entries.compare(entry, calls.values, in_place))


def has_out(entry):
    # op_db claims one for equal, which returns a Python bool.
    return entry.supports_out and entry.name != "equal"


@pytest.mark.parametrize("name", served_where(has_out))
def test_out(name):
    def with_out(call, make):
        result = call.detached()()
        out = make(result) if torch.is_tensor(result) else tuple(map(make, result))
        return replace(call, kwargs=call.kwargs | {"out": out})

    entry, chosen = ENTRIES[name], some_samples(name, torch.float32)
    growing = [with_out(call, lambda y: y.new_empty(0)) for call in chosen]
    sized = [with_out(call, lambda y: y.new_ones(y.shape)) for call in chosen]
    check(entries.compare(entry, calls.values, growing))
    if name.startswith(("as_strided", "normal", "randn")):
        # These results depend on the strides, so both sides must get the same.
        check(entries.compare(entry, calls.values, [call.noncontiguous() for call in sized]))
    else:
        # Some of ATen's own ops write a strided `out` wrongly.
        check(entries.compare(entry, calls.values, sized, restride=calls.Call.noncontiguous))


@pytest.mark.parametrize("name", [n for n, entry in ENTRIES.items() if entry.error_inputs_func])
def test_error_inputs(name):
    for error_input in entries.error_inputs(ENTRIES[name]):
        call = entries.call_of(ENTRIES[name], error_input.sample_input)
        try:
            call()
        except error_input.error_type as error:
            refusal = type(error)
        else:
            continue  # A few of them expect an error that ATen does not raise.
        with pytest.raises(refusal), halograd.torch.accelerate():
            call()
            pytest.fail(f"{name}{call} is accepted: {error_input.error_regex}", pytrace=False)
