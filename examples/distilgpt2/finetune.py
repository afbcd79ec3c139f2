"""Fine-tunes distilgpt2 for a few steps, once on PyTorch's kernels and once on halograd's.

From a checkout: ./dev python examples/distilgpt2/finetune.py
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import halograd.torch

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "architecture.md"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fine-tunes a model with and without halograd.")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--text", type=Path, default=MANUAL, help="the file to learn from")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=128, help="tokens in a sample")
    parser.add_argument("--dropout", action="store_true", help="with the same masks on both sides")
    given = parser.parse_args()
    if min(given.steps, given.batch, given.length) < 1 or given.length == 1:
        parser.error("--steps and --batch must be at least 1, and --length at least 2")
    if not given.text.is_file():
        parser.error(f"{given.text}: is not a file")
    return given


def make_batches(given: argparse.Namespace) -> torch.Tensor:
    """[step, sample, token]. A short text is repeated."""
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    tokens = tokenizer(given.text.read_text(), verbose=False)["input_ids"]
    if not tokens:
        sys.exit(f"error: {given.text}: is empty")
    places = torch.arange(given.steps * given.batch * given.length) % len(tokens)
    return torch.tensor(tokens)[places].view(given.steps, given.batch, given.length)


def load_model(given: argparse.Namespace) -> torch.nn.Module:
    torch.manual_seed(0)
    # Evaluation mode only switches dropout off.
    return AutoModelForCausalLM.from_pretrained(given.model).train(given.dropout)


def train(model: torch.nn.Module, batches: torch.Tensor) -> Iterator[tuple[float, float]]:
    """The loss and the seconds of each step. Nothing in here knows of halograd."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    for batch in batches:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield loss.item(), time.perf_counter() - start


def main() -> None:
    given = parse_arguments()
    batches = make_batches(given)
    theirs = list(train(load_model(given), batches))
    model = load_model(given)
    with halograd.torch.accelerate() as stats:
        ours = list(train(model, batches))

    print(f"{stats}\n\nstep   PyTorch loss  halograd loss   PyTorch ms  halograd ms")
    for step, (their, our) in enumerate(zip(theirs, ours, strict=True), start=1):
        times = f"{their[1] * 1e3:12.0f} {our[1] * 1e3:12.0f}"
        print(f"{step:4} {their[0]:14.5f} {our[0]:14.5f} {times}")
    medians = [statistics.median(seconds for _, seconds in side) * 1e3 for side in (theirs, ours)]
    print(f"median step: PyTorch {medians[0]:.0f} ms, halograd {medians[1]:.0f} ms")
    print(f"fallbacks: {dict(stats.fallbacks) or 'none'}")


if __name__ == "__main__":
    main()
