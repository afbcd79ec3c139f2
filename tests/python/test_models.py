"""Unchanged training loops under accelerate(strict=True)."""

import contextlib
import functools
from dataclasses import dataclass

import pytest
import torch

import halograd.torch
from conformance.models import TASKS

STEPS = 8
OPTIMIZERS = {
    "sgd": functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=1e-3),
    "adam": functools.partial(torch.optim.Adam, lr=3e-3),
    "adamw": functools.partial(torch.optim.AdamW, lr=3e-3, weight_decay=0.1),
}
WAYS = {"plain": {"foreach": False}, "foreach": {"foreach": True}, "fused": {"fused": True}}

strictly = functools.partial(halograd.torch.accelerate, strict=True)
every_task = pytest.mark.parametrize("task", TASKS)


@dataclass
class Run:
    losses: torch.Tensor
    model: torch.nn.Module
    inputs: torch.Tensor


def train(task, context, optimizer="adamw", way="foreach", dropout=0.0, prepare=lambda x: x):
    task = TASKS[task]
    torch.manual_seed(0)
    model = prepare(task.model(dropout))
    inputs, targets = (prepare(x) if x.is_floating_point() else x for x in task.batch())
    losses = []
    with context():
        stepper = OPTIMIZERS[optimizer](model.parameters(), **WAYS[way])
        for _ in range(STEPS):
            stepper.zero_grad()
            loss = task.loss(model(inputs), targets)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=way != "plain")
            stepper.step()
            losses.append(loss.item())
    return Run(torch.tensor(losses, dtype=torch.float64), model, inputs)


def assert_follows(ours, theirs, rtol=1e-3):
    torch.testing.assert_close(ours.losses, theirs.losses, rtol=rtol, atol=0)
    assert ours.losses[-1] < ours.losses[0]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@every_task
@pytest.mark.sweep(4)
def test_the_losses_follow_pytorch(task, optimizer, way):
    theirs = train(task, contextlib.nullcontext, optimizer, way)
    assert_follows(train(task, strictly, optimizer, way), theirs)


@every_task
def test_in_float64_the_weights_are_those_of_pytorch(task):
    ours, theirs = (
        train(task, context, "sgd", prepare=lambda x: x.double())
        for context in (strictly, contextlib.nullcontext)
    )
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())


@every_task
def test_with_dropout_they_follow_pytorch_from_the_same_seed(task):
    ours = train(task, strictly, dropout=0.1)
    assert_follows(ours, train(task, contextlib.nullcontext, dropout=0.1))
    assert not torch.equal(ours.losses, train(task, strictly).losses)
    assert torch.equal(ours.losses, train(task, strictly, dropout=0.1).losses)


@pytest.mark.parametrize("task", ["resnet", "mobilenet", "unet"])
def test_channels_last(task):
    def prepare(x):
        return x.to(memory_format=torch.channels_last)

    theirs = train(task, contextlib.nullcontext, prepare=prepare)
    assert_follows(train(task, strictly, prepare=prepare), theirs)


@every_task
def test_bfloat16(task):
    def prepare(x):
        return x.bfloat16()

    theirs = train(task, contextlib.nullcontext, prepare=prepare)
    # PyTorch's default tolerance for one bfloat16 result.
    assert_follows(train(task, strictly, prepare=prepare), theirs, rtol=1.6e-2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@every_task
def test_evaluation(task, mode):
    run = train(task, contextlib.nullcontext, prepare=lambda x: x.double())
    run.model.eval()
    with mode():
        expected = run.model(run.inputs)
        with strictly():
            actual = run.model(run.inputs)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("task", ["gpt2", "resnet"])
def test_unaligned_weights(task, way):
    """A mapped checkpoint puts them at any address, as distilgpt2's does."""

    def prepare(model):
        for weight in model.parameters() if isinstance(model, torch.nn.Module) else ():
            moved = torch.frombuffer(bytearray(weight.nbytes + 1), dtype=weight.dtype, offset=1)
            weight.data = moved.view(weight.shape).copy_(weight.data)
        return model

    theirs = train(task, contextlib.nullcontext, way=way)
    assert_follows(train(task, strictly, way=way, prepare=prepare), theirs)
