"""A few tokens through a large weight, whose limit is the time to read it once."""

from __future__ import annotations

from functools import partial

import torch

from bench.peers.aten_calls import forward, half, pixels
from bench.peers.case import Job

_INPUTS, _OUTPUTS, _GROUP = 4096, 11008, 128


def jobs(name: str) -> tuple[Job, Job, int]:
    """Ours, the peer's, and the bytes of the weight."""
    _, kind, tokens = name.split("/")
    torch.manual_seed(0)
    x = half(int(tokens), _INPUTS)
    if kind == "bf16":
        weight = half(_OUTPUTS, _INPUTS)
        job = forward(torch.nn.functional.linear, x, weight)
        return job, job, weight.nbytes
    if kind == "int8":
        weight = pixels(_OUTPUTS, _INPUTS).view(torch.int8)
        job = forward(torch._weight_int8pack_mm, x, weight, half(_OUTPUTS))
        return job, job, weight.nbytes
    packed, scales = pixels(_OUTPUTS, _INPUTS // 2), half(_OUTPUTS, _INPUTS // _GROUP)
    bits = torch.stack([packed % 16, packed // 16], 2).flatten(1).int()
    # ATen subtracts 8 from the bits before it scales them.
    theirs = partial(
        torch._weight_int4pack_mm_for_cpu,
        x,
        torch._convert_weight_to_int4pack_for_cpu(bits, 1),
        _GROUP,
        torch.stack([scales.T, torch.zeros_like(scales.T)], 2).contiguous(),
    )
    offsets = -8 * scales
    ours = forward(lambda: torch.ops.halograd.weight_int4_mm(x, packed, scales, offsets))
    return ours, forward(theirs), packed.nbytes + 2 * scales.nbytes
