"""Runs published networks under accelerate(strict=True) beside eager. It downloads two of them.

Run it with `./dev python tests/published/compare.py`.
"""

import contextlib
import copy
import sys

import torch
import transformers
from torch import nn

from halograd.torch import accelerate

# Of the largest value, for outputs and for the gradients of all parameters as one vector.
TOLERANCE = 2e-3


def unit(inputs, outputs, window=3, stride=1, padding=1):
    layer = nn.Conv3d(inputs, outputs, window, stride, padding, bias=False)
    return nn.Sequential(layer, nn.BatchNorm3d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            unit(inputs, outputs, 3, stride), nn.ReLU(True), unit(outputs, outputs)
        )
        self.skip = nn.Identity() if stride == 1 else unit(inputs, outputs, 1, stride, 0)

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu_()


def r3d_18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        *(unit(3, 64, (3, 7, 7), (1, 2, 2), (1, 3, 3)), nn.ReLU(True)),
        *map(Residual, widths, widths[1:]),
        *(nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(512, 400)),
    )


NETWORKS = {
    "Swin-T": (lambda: transformers.SwinModel(transformers.SwinConfig()), (2, 3, 224, 224)),
    # ReLUs that rounding flips would hide all else in float32.
    "R3D-18": (lambda: r3d_18().double(), (2, 3, 8, 32, 32)),
    "DINOv2": (
        lambda: transformers.AutoModel.from_pretrained("facebook/dinov2-small"),
        (2, 3, 112, 112),
    ),
    "LSTM": (lambda: nn.LSTM(32, 64, 2), (20, 4, 32)),
}


def infer_and_train(model, x, context):
    def first(outputs):
        return outputs if torch.is_tensor(outputs) else outputs[0]

    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(model.parameters())
    with context:
        with torch.inference_mode():
            inferred = first(model.eval()(x))
        y = first(model.train()(x))
        (y * torch.randn(y.shape)).sum().backward()
        optimizer.step()
    return (
        inferred,
        y,
        torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None]),
    )


def network_agrees(name):
    make, shape = NETWORKS[name]
    model = make()
    x = torch.randn(shape, dtype=next(model.parameters()).dtype)
    ours = infer_and_train(copy.deepcopy(model), x, accelerate(strict=True))
    theirs = infer_and_train(model, x, contextlib.nullcontext())
    errors = [
        ((a - b).abs().max() / b.abs().max()).item() for a, b in zip(ours, theirs, strict=True)
    ]
    print(f"{name}: inference, training and gradients differ by", *(f"{e:.0e}" for e in errors))
    return all(error < TOLERANCE for error in errors)


def generation_agrees(model, **options):
    def generate(context):
        torch.manual_seed(0)
        prompt = torch.tensor([[464, 3139, 286, 4881, 318], [40, 588, 284, 1100, 546]])
        with context:
            return model.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                max_new_tokens=16,
                pad_token_id=50256,
                **options,
            )

    is_same = torch.equal(generate(accelerate(strict=True)), generate(contextlib.nullcontext()))
    print(f"distilgpt2 with {options}: {'the same' if is_same else 'OTHER'} tokens")
    return is_same


def main():
    torch.manual_seed(0)
    agreed = list(map(network_agrees, NETWORKS))
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    for cache in (None, "static"):
        for choice in ({}, {"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.2}):
            agreed.append(generation_agrees(model, cache_implementation=cache, **choice))
    return not all(agreed)


if __name__ == "__main__":
    sys.exit(main())
