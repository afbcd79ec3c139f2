"""Training steps of ResNet-18 and GPT-2 small, in plain PyTorch with the fused AdamW."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional

from bench.peers.aten import Compiler
from bench.peers.case import Job

_WIDTH, _HEADS, _LAYERS, _WORDS, _CONTEXT = 768, 12, 12, 50257, 1024


def job(name: str, compiler: Compiler) -> Job:
    """Every job of one name starts from the same weights and data."""
    torch.manual_seed(0)
    if name == "step/gpt2":
        model, tokens = _Gpt2(), torch.randint(_WORDS, (4, 257))
        inputs, labels = tokens[:, :-1].contiguous(), tokens[:, 1:].flatten()
    else:
        layout = torch.channels_last if name.endswith("/nhwc") else torch.contiguous_format
        model = resnet18().to(memory_format=layout)
        inputs = torch.randn(16, 3, 224, 224).contiguous(memory_format=layout)
        labels = torch.randint(1000, (16,))
    # At a higher rate the one batch would soon be learned, and the gradients be denormal.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    forward = compiler(lambda: functional.cross_entropy(model(inputs), labels))

    def step() -> list[torch.Tensor]:
        loss = forward()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return [loss]

    return step


def _convolution_and_norm(inputs: int, outputs: int, window: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _BasicBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = _convolution_and_norm(inputs, outputs, 3, stride)
        self.second = _convolution_and_norm(outputs, outputs, 3, 1)
        self.shortcut = (
            nn.Identity() if stride == 1 else _convolution_and_norm(inputs, outputs, 1, stride)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.second(self.first(x).relu_())
        y += self.shortcut(x)
        return y.relu_()


def resnet18() -> nn.Module:
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem = (_convolution_and_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    return nn.Sequential(*stem, *map(_BasicBlock, widths, widths[1:]), *head)


class _TransformerBlock(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.out = nn.Linear(_WIDTH, _WIDTH)
        up, down = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(_WIDTH), up, nn.GELU("tanh"), down)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.qkv(x).split(_WIDTH, -1)
        q, k, v = (part.unflatten(-1, (_HEADS, -1)).transpose(1, 2) for part in parts)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class _Gpt2(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(_WORDS, _WIDTH), nn.Embedding(_CONTEXT, _WIDTH)
        for embedding in (self.words, self.places):
            embedding.weight.detach().mul_(0.02)
        blocks = (_TransformerBlock() for _ in range(_LAYERS))
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(_WIDTH))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.words(tokens) + self.places(torch.arange(tokens.size(1)))
        return functional.linear(self.blocks(x), self.words.weight).flatten(0, 1)
