"""The fused ops of PyTorch's transformer layers in inference, in terms of ops that are served.

A padded batch arrives as a nested tensor, whose buffer holds only the real tokens.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _nested(tokens: Tensor, lengths: Tensor) -> Tensor:
    width = tokens.size(1)
    sizes = torch.stack([lengths, torch.full_like(lengths, width)], 1)
    strides = torch.tensor([width, 1], device="cpu").repeat(len(lengths), 1)
    offsets = (lengths.cumsum(0) - lengths) * width
    return torch._nested_view_from_buffer(tokens.flatten(), sizes, strides, offsets)


class _Batch:
    """Sequences as one matrix of tokens."""

    def __init__(self, x: Tensor) -> None:
        self.lengths = self.is_real = None
        if not x.is_nested:
            self.tokens, self.shape = x.flatten(0, 1), x.shape[:2]
            return
        sizes = x._nested_tensor_size()
        if x.dim() != 3 or not x.is_contiguous() or len({row[1] for row in sizes.tolist()}) != 1:
            raise NotImplementedError("its nested tensor is no batch of sequences")
        self.lengths = sizes[:, 0]
        self.tokens = x.values().view(-1, x.size(2))
        self.shape = torch.Size([len(sizes), int(self.lengths.max())])
        self.is_real = torch.arange(self.shape[1], device="cpu") < self.lengths[:, None]
        self._places = self.is_real.flatten().cumsum(0) - 1

    def padded(self, tokens: Tensor) -> Tensor:
        """The padding repeats some token."""
        if self.is_real is not None:
            tokens = tokens.index_select(0, self._places.clamp_min(0))
        return tokens.unflatten(0, self.shape)

    def packed(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1) if self.is_real is None else padded[self.is_real]

    def like_input(self, tokens: Tensor) -> Tensor:
        if self.lengths is None:
            return tokens.unflatten(0, self.shape)
        return _nested(tokens, self.lengths)

    def attends(self, mask: Tensor | None, mask_type: int | None) -> Tensor | None:
        if self.is_real is not None:
            return self.is_real[:, None, None]
        if mask is None:
            return None
        # As in ATen, all that is not zero masks.
        return mask.logical_not()[:, None, None] if mask_type == 1 else mask.logical_not()


def _heads(batch: _Batch, projected: Tensor, heads: int) -> tuple[Tensor, ...]:
    """Queries, keys and values."""
    padded = batch.padded(projected)
    if batch.is_real is not None:
        # Else a NaN in the repeated token would reach another sequence.
        padded.masked_fill_(~batch.is_real[..., None], 0)
    return tuple(padded.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind())


def _merged(batch: _Batch, heads: Tensor) -> Tensor:
    return batch.packed(heads.transpose(1, 2).flatten(2))


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    norms_first: bool,
    eps: float,
    *rest: Any,
) -> Tensor:
    norms, up, down, (mask, mask_type) = rest[:4], rest[4:6], rest[6:8], (*rest[8:], None, None)[:2]
    batch = _Batch(x)
    if batch.tokens.numel() == 0:
        return batch.like_input(batch.tokens.clone())

    def attend(tokens: Tensor) -> Tensor:
        qkv = _heads(batch, F.linear(tokens, qkv_weight, qkv_bias), heads)
        mixed = F.scaled_dot_product_attention(*qkv, batch.attends(mask, mask_type))
        return F.linear(_merged(batch, mixed), out_weight, out_bias)

    def feed_forward(tokens: Tensor) -> Tensor:
        hidden = F.linear(tokens, *up)
        return F.linear(F.gelu(hidden) if uses_gelu else hidden.relu_(), *down)

    tokens = batch.tokens
    for block, norm in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norms_first:
            tokens = block(F.layer_norm(tokens, [width], *norm, eps)).add_(tokens)
        else:
            tokens = F.layer_norm(block(tokens).add_(tokens), [width], *norm, eps)
    return batch.like_input(tokens)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    if query is not key or key is not value or query.dim() != 3 or query.numel() == 0:
        raise NotImplementedError("it is not the self-attention of a batch of sequences")
    batch = _Batch(query)
    q, k, v = _heads(batch, F.linear(batch.tokens, qkv_weight, qkv_bias), heads)
    attends, weights = batch.attends(mask, mask_type), None
    if needs_weights:
        scores = q * q.size(-1) ** -0.5 @ k.mT
        weights = (scores if attends is None else scores.where(attends, -math.inf)).softmax(-1)
        if batch.is_real is not None:
            weights = weights.where(batch.is_real[:, None, :, None], 0)
        mixed = weights @ v
        weights = weights.mean(1) if averages_weights else weights
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, attends)
    return batch.like_input(F.linear(_merged(batch, mixed), out_weight, out_bias)), weights


def _is_left_aligned(x: Tensor, is_real: Tensor) -> bool:
    if is_real.dtype != torch.bool or x.dim() != 3 or is_real.shape != x.shape[:2]:
        raise NotImplementedError("its mask is not one of the batch's tokens")
    return not (is_real[:, 1:] > is_real[:, :-1]).any().item()


def _from_mask(x: Tensor, is_real: Tensor, checks: bool = True) -> Tensor:
    if not _is_left_aligned(x, is_real):
        if checks:
            raise NotImplementedError("its mask has gaps")
        is_real = is_real.logical_not().cumsum(1) == 0
    return _nested(x[is_real], is_real.sum(1))


def _to_padded(x: Tensor, padding: float, shape: list[int] | None = None) -> Tensor:
    batch = _Batch(x)
    needed = [*batch.shape, batch.tokens.size(1)]
    shape = shape or needed
    if batch.tokens.numel() == 0 or shape[::2] != needed[::2] or shape[1] < needed[1]:
        raise NotImplementedError("it is empty, or pads more than the sequences' length")
    result = batch.tokens.new_full(shape, padding)
    result[:, : needed[1]][batch.is_real] = batch.tokens
    return result


IN_PARTS: dict[str, Callable[..., Any]] = {
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "_native_multi_head_attention": _attention,
    "_nested_tensor_from_mask_left_aligned": _is_left_aligned,
    "_nested_tensor_from_mask": _from_mask,
    "to_padded_tensor": _to_padded,
}
