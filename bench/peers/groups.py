"""The cases' groups, and the rows that sum them up."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.peers.results import ACCELERATED, BACKEND, EXPORTED, OURS

# Of torch.compile's backend, and of exported libraries.
OF_PROGRAMS = ("whole-inference", "whole-training", "formulas", "force-field", "generation")
GROUPS = (
    "memory", "compute", "odd-memory", "odd-compute", "small", "demo", "models", "user", "cliffs",
    "bf16", "rarer", "weights", "inference", "training", "bf16-networks", *OF_PROGRAMS,
    "scaling", "rest",
)  # fmt: skip
USERS_OPS = (
    "focal", "snake", "lstm_cell", "fake_quant", "stencil7", "causal_conv", "grid_bilinear",
    "segment_softmax", "lora", "swiglu_mlp", "linear_ce", "int8_matmul", "conv3d_same", "flex_attn",
    "pair_dist", "gauss_sum", "chamfer",
)  # fmt: skip
RECURRENCES = ("gated_sum", "selective_scan")
CLIFFS = (
    "rows/u8", "embedding/bf16", "nll_loss/bf16", "index/i32", "gather/bf16", "stack/10000",
    "stack/30000", "index_put_", "kv_cache", "index_add_", "scatter_", "patches", "frames",
    "flip/u8", "pad/u8", "max/u8", "add/u8", "not/bool", "add/i32", "bmm/4x4", "one_hot", "column",
    "pad/narrow", "scatter_add", "masked_write", "adaptive_pool", "max_pool/nchw", "permute/6d",
    "mv/transposed", "cumsum/narrow", "sort/narrow",
)  # fmt: skip
IN_BF16 = (
    "linear", "linear/32", "conv3x3", "conv/strided", "layer_norm", "gelu", "add", "softmax", "sum",
    "attention",
)  # fmt: skip
RARER = (
    "conv3d", "conv3d/strided", "conv3d/transposed", "avg_pool3d", "max_pool3d", "adaptive_pool3d",
    "pad/reflect", "pad/replicate", "grid/bilinear", "grid/nearest", "grid/bicubic", "unfold",
    "cdist/1", "pdist", "bags/mean", "bags/max", "scatter_reduce/mean", "scatter_reduce/amax",
    "masked_scatter", "nonzero", "roll", "isin", "index_copy", "bicubic", "linear", "trilinear",
    "std", "var_mean", "signbit", "cumprod", "cummax", "logcumsumexp", "ctc",
)  # fmt: skip
NETWORKS = ("resnet18", "mobilenet", "minilm", "smollm", "swin", "gru")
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
    Summary("Awkward calls, through accelerate()", "cliffs", ACCELERATED),
    Summary("Ops in bf16, through accelerate()", "bf16", ACCELERATED),
    Summary("Rarer ops, through accelerate()", "rarer", ACCELERATED),
    Summary("A few tokens through a large weight", "weights", ACCELERATED),
    Summary("Networks in inference, through accelerate()", "inference", ACCELERATED),
    Summary("Their training steps", "training", ACCELERATED),
    Summary("Both in bf16", "bf16-networks", ACCELERATED),
    *_summaries_of_ops("odd-", " at odd shapes"),
    Summary("Networks in inference, through torch.compile", "whole-inference", BACKEND),
    Summary("Their training steps, through torch.compile", "whole-training", BACKEND),
    Summary("Users' formulas, through torch.compile", "formulas", BACKEND),
    Summary("A force field's step, through torch.compile", "force-field", BACKEND),
    Summary("Exported networks at batch 1, over ONNX Runtime", "whole-inference", EXPORTED),
    Summary("Exported training steps, over eager", "whole-training", EXPORTED),
    Summary("An exported language model in int8, over bf16", "generation", EXPORTED),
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
    cases += [Listed(f"cliff/{name}", "cliffs") for name in CLIFFS]
    cases += [Listed(f"bf16/{name}", "bf16") for name in IN_BF16]
    cases += [Listed(f"rarer/{name}", "rarer") for name in RARER]
    for kind in ("bf16", "int8", "int4"):
        cases += [Listed(f"weights/{kind}/{tokens}", "weights") for tokens in (1, 4, 8)]
    for network in NETWORKS:
        for use, group in (("1", "inference"), ("8", "inference"), ("step", "training")):
            name = f"network/{network}/{use}"
            cases += [Listed(name, group), Listed(f"{name}/bf16", "bf16-networks")]
        cases += [Listed(f"whole/{network}/{use}", "whole-inference") for use in ("1", "8")]
        cases += [Listed(f"whole/{network}/step", "whole-training")]
    cases += [Listed("whole/mlp/1", "whole-inference"), Listed("whole/force_field", "force-field")]
    cases += [Listed(f"formula/{op}", "formulas") for op in USERS_OPS]
    cases += [Listed("whole/generation", "generation")]
    return sorted(cases, key=lambda case: GROUPS.index(case.group))
