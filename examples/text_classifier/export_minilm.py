"""Exports MiniLM's training step as a classifier of sentences, for finetune.c.

Run it as `python export_minilm.py FOLDER`. It writes labelled sentences there too, as token ids.
"""

from __future__ import annotations

import itertools
import random
import sys
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim

import halograd.torch

NAME = "sentence-transformers/all-MiniLM-L6-v2"
LENGTH = 16
THINGS = ("film", "meal", "hotel", "book", "concert", "flight", "lecture", "game")
VERDICTS = (
    ("was dreadful", "bored me", "was a waste of money", "let us down", "was not good at all"),
    (
        "was wonderful",
        "delighted me",
        "was worth every penny",
        "made our day",
        "was not bad at all",
    ),
)


class Classifier(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(NAME, add_pooling_layer=False)
        self.head = nn.Linear(self.encoder.config.hidden_size, len(VERDICTS))

    def forward(self, tokens: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        is_real = tokens != 0
        hidden = self.encoder(tokens, attention_mask=is_real)[0] * is_real[..., None]
        scores = self.head(hidden.sum(1) / is_real.sum(1, keepdim=True))
        return nn.functional.cross_entropy(scores, labels), scores.argmax(1)


def write_sentences(path: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    lines = []
    for thing, (label, verdicts) in itertools.product(THINGS, enumerate(VERDICTS)):
        for verdict in verdicts:
            tokens = tokenizer(f"The {thing} {verdict}.", padding="max_length", max_length=LENGTH)
            lines.append(" ".join(map(str, [label, *tokens["input_ids"]])) + "\n")
    random.Random(0).shuffle(lines)
    path.write_text("".join(lines))


if __name__ == "__main__":
    torch.manual_seed(0)
    model, batch = Classifier().train(), Dim("batch", min=2)
    groups = [
        {"params": model.encoder.parameters()},
        {"params": model.head.parameters(), "lr": 1e-2},
    ]
    halograd.torch.export(
        model,
        (torch.ones(8, LENGTH, dtype=torch.int64), torch.zeros(8, dtype=torch.int64)),
        sys.argv[1],
        name="classifier",
        dynamic_shapes=({0: batch}, {0: batch}),
        optimizer=torch.optim.AdamW(groups, lr=5e-5),
        max_grad_norm=1,
    )
    write_sentences(Path(sys.argv[1], "sentences.txt"))
