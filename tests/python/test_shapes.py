"""The calls that accelerate() records for the tuner."""

import pytest
import torch

import halograd.torch


def test_served_calls_are_written_with_their_layouts_and_counts(tmp_path):
    x, image = torch.ones(4, 8), torch.ones(2, 3, 4, 4).to(memory_format=torch.channels_last)
    with halograd.torch.accelerate(record_shapes=True) as stats:
        for _ in range(2):
            torch.mm(x, x.t())
        torch.nn.functional.gelu(image, approximate="tanh")
        torch._foreach_mul_([x, x[0]], 2)
        torch.linalg.qr(x)
    stats.write_shapes(tmp_path / "calls.txt")
    assert (tmp_path / "calls.txt").read_text().splitlines() == [
        "halograd shapes 1",
        "gelu self=f32[2,3,4,4]:48,1,12,3 approximate=tanh --forward --calls 1",
        "mm self=f32[4,8] mat2=f32[8,4]:1,8 --forward --calls 2",
        "mul self=f32[4,8] other=f32[] --forward --calls 1",
        "mul self=f32[8] other=f32[] --forward --calls 1",
    ]


def test_the_backward_pass_of_an_own_op_is_written(tmp_path):
    x = torch.ones(5, requires_grad=True)
    with halograd.torch.accelerate(record_shapes=True) as stats:
        torch.ops.halograd.silu(x).backward(x.detach())
    stats.write_shapes(tmp_path / "calls.txt")
    assert "silu self=f32[5] --calls 1" in (tmp_path / "calls.txt").read_text().splitlines()


def test_recording_changes_no_result_and_no_count():
    def run(record_shapes):
        torch.manual_seed(0)
        with halograd.torch.accelerate(record_shapes=record_shapes) as stats:
            results = [torch.nn.functional.dropout(torch.ones(64)) for _ in range(2)]
        return torch.stack(results).tolist(), stats

    assert run(True) == run(False)


def test_writing_needs_a_recording(tmp_path):
    with halograd.torch.accelerate() as stats, pytest.raises(RuntimeError, match="record_shapes"):
        stats.write_shapes(tmp_path / "calls.txt")
