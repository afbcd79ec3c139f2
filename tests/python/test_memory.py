"""What stays resident or open. Each case runs in a process of its own, which it measures."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, sys, halograd
def megabytes(field):
    return int(open("/proc/self/status").read().partition(field + ":")[2].split()[0]) // 1024
"""


def numbers_from(code, *words):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *words]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [int(word) for word in printed.split()]


@pytest.mark.parametrize(
    "setting",
    [
        "import numpy; neg, ones = halograd.ops.neg, numpy.ones",
        "import torch, halograd.torch; neg, ones = torch.ops.halograd.neg, torch.ones",
    ],
    ids=["numpy", "torch"],
)
def test_released_memory_goes_back_to_the_system(setting):
    code = f"""
        {setting}
        ones(4 << 20)  # Once malloc has unmapped a large block, it uses its heap for smaller ones.
        for count in (1 << 13, 1 << 18, 3 << 18):
            x = ones(count)
            neg(x)
            before = megabytes("VmRSS")
            results = [neg(x) for _ in range((200 << 20) // x.nbytes)]
            del results[:-1]
            halograd.release_cached_memory()
            print(megabytes("VmRSS") - before)
    """
    assert max(numbers_from(code)) < 20


def test_growing_arrays_do_not_pile_up():
    code = """
        import numpy
        x = numpy.ones(32 << 20, numpy.uint8).view(numpy.float32)
        before = megabytes("VmRSS")
        for share in range(64, 257):
            halograd.ops.neg(x[: share << 15])
        print(megabytes("VmHWM") - before)
    """
    assert numbers_from(code)[0] < 2 * 32


TRAINING = """
    import contextlib, torch
    from torch import nn
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 2, 512, 0.0, batch_first=True)
    model = nn.Sequential(nn.Embedding(2000, 64), layer, nn.Linear(64, 2000))
    def step(length):
        tokens = torch.randint(2000, (32, length))
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
"""


@pytest.mark.parametrize(
    "lengths",
    [
        "40 120 71 128 99 113 57 125 84",
        "128 96 112 " * 3,
        " ".join(str(n * 7 % 29 + 2) for n in range(40)),
    ],
    ids=["long", "buckets", "short"],
)
@pytest.mark.sweep(3)
def test_varying_lengths_peak_within_a_tenth_of_eager(lengths):
    code = """
    context = contextlib.nullcontext
    if sys.argv[1] == "ours":
        from halograd.torch import accelerate as context
    with context():
        for length in sys.argv[2].split():
            step(int(length))
    print(megabytes("VmHWM"))
    """
    ours, eager = (numbers_from(TRAINING + code, side, lengths)[0] for side in ("ours", "eager"))
    assert ours <= 1.1 * eager


def test_steps_that_repeat_allocate_no_large_result():
    code = """
    import halograd.torch
    made = []
    storage_type = torch.UntypedStorage
    with halograd.torch.accelerate():
        for _ in range(5):
            step(64)
        torch.UntypedStorage = lambda n, **how: made.append(n) or storage_type(n, **how)
        for length in (64, 65):
            step(length)
            print(len(made))
    """
    repeated, changed = numbers_from(TRAINING + code)
    assert repeated == 0 < changed


def test_a_forked_worker_lets_go_of_the_batches_that_it_has_sent():
    code = """
        import torch, halograd.torch
        def collate(indices):
            batch = torch.ops.halograd.neg(torch.ones(256 + indices[0], 1024))
            return batch, megabytes("RssShmem"), len(os.listdir("/proc/self/fd"))
        # The worker inherits what its parent has needed.
        torch.ops.halograd.neg(torch.ones(1).expand(32 << 20))
        options = dict(num_workers=1, collate_fn=collate, multiprocessing_context="fork")
        held = [counts for _, *counts in torch.utils.data.DataLoader(range(100), **options)]
        print(*(max(column) - column[0] for column in zip(*held)))
    """
    shared, descriptors = numbers_from(code)
    assert shared < 10
    assert descriptors < 12


def test_inference_that_repeats_allocates_no_large_result():
    code = """
    import halograd.torch
    made = []
    storage_type = torch.UntypedStorage
    tokens = torch.randint(2000, (64, 128))
    with torch.no_grad(), halograd.torch.accelerate():
        for turn in range(12):
            if turn == 10:
                torch.UntypedStorage = lambda n, **how: made.append(n) or storage_type(n, **how)
            model(tokens)
    print(len(made))
    """
    assert numbers_from(TRAINING + code) == [0]
