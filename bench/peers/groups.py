"""The cases' groups, and the rows that sum them up."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.peers.results import ACCELERATED, OURS

GROUPS = (
    "memory", "compute", "odd-memory", "odd-compute", "small", "demo", "models", "user", "scaling",
    "rest",
)  # fmt: skip
USERS_OPS = (
    "focal", "snake", "lstm_cell", "fake_quant", "stencil7", "causal_conv", "grid_bilinear",
    "segment_softmax", "lora", "swiglu_mlp", "linear_ce", "int8_matmul", "conv3d_same", "flex_attn",
    "pair_dist", "gauss_sum", "chamfer",
)  # fmt: skip
RECURRENCES = ("gated_sum", "selective_scan")
MODELS = ("step/resnet18/nchw", "step/resnet18/nhwc", "step/gpt2")
TENFOLD = "/tenfold"


@dataclass(frozen=True)
class Listed:
    name: str
    group: str
    work: int = 1  # Of a scaling case: how many times the work grows with ten times the elements.


@dataclass(frozen=True)
class Summary:
    title: str
    group: str
    way: str


def _summaries_of_ops(prefix: str, title: str) -> list[Summary]:
    memory, compute = f"{prefix}memory", f"{prefix}compute"
    return [
        Summary(f"Memory-bound{title}, from C++", memory, OURS),
        Summary(f"Memory-bound ATen ops{title}, through accelerate()", memory, ACCELERATED),
        Summary(f"Compute-bound{title}, from C++", compute, OURS),
        Summary(f"Compute-bound{title}, through accelerate()", compute, ACCELERATED),
    ]


SUMMARIES = (
    *_summaries_of_ops("", ""),
    Summary("The demo's step, from C++", "demo", OURS),
    Summary("ResNet-18 and GPT-2 steps, through accelerate()", "models", ACCELERATED),
    Summary("Users' ops, through torch.ops.halograd", "user", ACCELERATED),
    *_summaries_of_ops("odd-", " at odd shapes"),
)


def listed_cases(program: Path) -> list[Listed]:
    """By group. A scaling case stands for its tenfold one too."""
    listing = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout
    rows = [line.split() for line in listing.splitlines()]
    work = {name: int(times) for name, _, times in rows}
    cases = [
        Listed(name, group, work.get(name + TENFOLD, 1))
        for name, group, _ in rows
        if not name.endswith(TENFOLD)
    ]
    cases += [Listed(name, "models") for name in MODELS]
    cases += [Listed(f"user/{op}", "user") for op in (*USERS_OPS, *RECURRENCES)]
    return sorted(cases, key=lambda case: GROUPS.index(case.group))
