"""Networks that people run, in inference and for a training step. groups.py lists the names.

Those that `transformers` has weights for load them by name. The others start from random ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

from bench.peers.case import Job
from bench.peers.models import resnet18

NEW_TOKENS = 32
# Of MobileNetV3-Small: window, expanded channels, outputs, squeezes, hard swish, stride.
_MOBILE_BLOCKS = (
    (3, 16, 16, 1, 0, 2), (3, 72, 24, 0, 0, 2), (3, 88, 24, 0, 0, 1), (5, 96, 40, 1, 1, 2),
    (5, 240, 40, 1, 1, 1), (5, 240, 40, 1, 1, 1), (5, 120, 48, 1, 1, 1), (5, 144, 48, 1, 1, 1),
    (5, 288, 96, 1, 1, 2), (5, 576, 96, 1, 1, 1), (5, 576, 96, 1, 1, 1),
)  # fmt: skip


def _unit(inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1) -> Any:
    layer = nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class _MobileBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, settings: tuple[int, ...]) -> None:
        super().__init__()
        window, wide, outputs, squeezes, is_hard, stride = settings
        activation = nn.Hardswish(inplace=True) if is_hard else nn.ReLU(inplace=True)
        widen = [_unit(inputs, wide), activation] if wide != inputs else []
        self.mix = nn.Sequential(*widen, _unit(wide, wide, window, stride, wide), activation)
        few = (wide // 4 + 7) // 8 * 8
        gate = (nn.Conv2d(wide, few, 1), nn.ReLU(), nn.Conv2d(few, wide, 1), nn.Hardsigmoid())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), *gate) if squeezes else None
        self.narrow = _unit(wide, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.mix(x)
        y = self.narrow(y * self.gate(y) if self.gate else y)
        return x + y if x.shape == y.shape else y


def _mobilenet() -> nn.Module:
    widths = (16, *(block[2] for block in _MOBILE_BLOCKS))
    return nn.Sequential(
        *(_unit(3, 16, 3, 2), nn.Hardswish(), *map(_MobileBlock, widths, _MOBILE_BLOCKS)),
        *(_unit(96, 576), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.Linear(576, 1024), nn.Hardswish(), nn.Linear(1024, 1000)),
    )


def _small_network() -> nn.Module:
    hidden = (nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU())
    return nn.Sequential(*hidden, nn.Linear(256, 10))


def _images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224)


def _tokens(batch: int) -> torch.Tensor:
    return torch.randint(1000, 30000, (batch, 128))


def _named(kind: Any, name: str) -> Callable[[], Any]:
    return lambda: kind.from_pretrained(name, dtype=torch.float32)


NETWORKS: dict[str, tuple[Callable[[], Any], Callable[[int], torch.Tensor]]] = {
    "resnet18": (resnet18, _images),
    "mobilenet": (_mobilenet, _images),
    "minilm": (_named(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"), _tokens),
    "smollm": (
        _named(transformers.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct"),
        lambda batch: _tokens(batch)[:, : 2 * NEW_TOKENS],
    ),
    "swin": (lambda: transformers.SwinModel(transformers.SwinConfig()), _images),
    "mlp": (_small_network, lambda batch: torch.randn(batch, 64)),
    "gru": (lambda: nn.GRU(128, 256, 2), lambda batch: torch.randn(100, batch, 128)),
}


def first(outputs: Any) -> torch.Tensor:
    return outputs if torch.is_tensor(outputs) else outputs[0]


def loss_of(outputs: Any) -> torch.Tensor:
    scores = first(outputs).flatten(0, -2)
    return nn.functional.cross_entropy(scores, torch.arange(len(scores)) % scores.size(1))


def decode(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """The tokens are given, so that all contenders do the same."""
    outputs = model(tokens[:, :-NEW_TOKENS], use_cache=True, logits_to_keep=1)
    for token in tokens[:, -NEW_TOKENS:].split(1, 1):
        outputs = model(token, past_key_values=outputs.past_key_values)
    return first(outputs)


def job(name: str) -> Job:
    """In bf16, inference converts the weights and training takes autocast."""
    _, network, use, *in_bf16 = name.split("/")
    torch.manual_seed(0)
    make_model, make_inputs = NETWORKS[network]
    model, inputs = make_model(), make_inputs(1 if use == "1" else 8)
    if use != "step":
        model.eval().to(torch.bfloat16 if in_bf16 else torch.float32)
        inputs = inputs.bfloat16() if in_bf16 and inputs.is_floating_point() else inputs

        def infer() -> list[torch.Tensor]:
            with torch.inference_mode():
                return [decode(model, inputs) if network == "smollm" else first(model(inputs))]

        return infer

    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5)

    def step() -> list[torch.Tensor]:
        torch.manual_seed(0)
        with torch.autocast("cpu", enabled=bool(in_bf16)):
            loss = loss_of(model(inputs))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        return [loss]

    return step
