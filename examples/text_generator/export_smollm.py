"""Exports SmolLM2 with int8 weights and its cache of keys and values, for generate.c.

Run it as `python export_smollm.py FOLDER`.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim

import halograd.torch

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST = 1024


class Generator(nn.Module):  # type: ignore[misc]
    """Gives the scores of the token that follows. `seen` has an entry for each token so far."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        # Under these names the published checkpoint opens too.
        self.model, self.lm_head = network.model, network.lm_head
        config = network.config
        for layer in range(config.num_hidden_layers):
            shape = (2, 1, config.num_key_value_heads, LONGEST, config.head_dim)
            self.register_buffer(f"cache{layer}", torch.zeros(shape), persistent=False)

    def forward(self, tokens: Tensor, seen: Tensor) -> Tensor:
        end = seen.size(0)
        places = torch.arange(end - tokens.size(0), end)
        mask = (torch.arange(end) <= places[:, None]) & seen
        hidden = self.model(
            tokens[None], mask[None, None], places[None], _Cache(self, places, end), use_cache=True
        )
        return self.lm_head(hidden[0][0, -1])


class _Cache:
    """What the layers need of transformers' caches."""

    def __init__(self, owner: nn.Module, places: Tensor, end: int) -> None:
        self._owner, self._places, self._end = owner, places, end

    def update(self, keys: Tensor, values: Tensor, layer: int, *_rest: Any, **_named: Any) -> Any:
        cache = getattr(self._owner, f"cache{layer}")
        cache.index_copy_(3, self._places, torch.stack([keys, values]))
        return cache[:, :, :, : self._end].unbind()


def export(folder: str, weights: Any = "int8") -> None:
    network = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    halograd.torch.export(
        Generator(network).eval(),
        (torch.zeros(5, dtype=torch.int64), torch.ones(9, dtype=torch.bool)),
        folder,
        name="smollm",
        dynamic_shapes=({0: Dim("new", max=LONGEST)}, {0: Dim("seen", min=2, max=LONGEST)}),
        weights=weights,
    )


if __name__ == "__main__":
    export(sys.argv[1])
