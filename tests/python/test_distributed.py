"""DistributedDataParallel under accelerate() and compiled, with two gloo processes on loopback."""

import contextlib
import datetime
import functools
import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed

import halograd.torch
from conformance.models import TASKS

RANKS = 2


def train(rank, context, wrap=lambda model: model):
    task = TASKS["resnet"]
    # The ranks start apart and see different data, so only communication can make them agree.
    torch.manual_seed(rank)
    model, (inputs, targets) = task.model(0.0).double(), task.batch()
    with context() as stats:
        parallel = wrap(torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01))
        optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1, momentum=0.9)
        for _ in range(4):
            optimizer.zero_grad()
            task.loss(parallel(inputs.double()), targets).backward()
            optimizer.step()
    return {name: weight.detach() for name, weight in model.named_parameters()}, stats


def be_rank(rank, folder):
    timeout = datetime.timedelta(seconds=300)
    torch.distributed.init_process_group(
        "gloo", (folder / "meeting").as_uri(), timeout, world_size=RANKS, rank=rank
    )
    ours, stats = train(rank, halograd.torch.accelerate)
    theirs, _ = train(rank, contextlib.nullcontext)
    # With several buckets, Dynamo cuts the graph into pieces.
    torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 1000
    compile_it = functools.partial(torch.compile, backend="halograd", options={"strict": True})
    compiled, _ = train(rank, contextlib.nullcontext, compile_it)
    counts = {"served": dict(stats.served), "fallbacks": dict(stats.fallbacks)}
    torch.save(
        {"ours": ours, "theirs": theirs, "compiled": compiled, **counts}, folder / f"{rank}.pt"
    )
    torch.distributed.destroy_process_group()


def test_two_ranks_agree_with_each_other_and_with_pytorch(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=environment)
        for rank in range(RANKS)
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(RANKS))
    torch.testing.assert_close(first["ours"], second["ours"], rtol=0, atol=0)
    torch.testing.assert_close(first["ours"], first["theirs"])
    torch.testing.assert_close(first["compiled"], second["compiled"], rtol=0, atol=0)
    torch.testing.assert_close(first["compiled"], first["theirs"])
    for result in (first, second):
        assert any("convolution_backward" in op for op in result["served"])
        assert not result["fallbacks"]


if __name__ == "__main__":
    be_rank(int(sys.argv[1]), Path(sys.argv[2]))
