"""The CTC loss as one scan over time for each label, so that it has derivatives of any order."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_MEAN, _SUM = 1, 2


def _labels(targets: Tensor, lengths: list[int], blank: int) -> Tensor | None:
    """A row for each position, with one blank past the longest target."""
    longest = max(lengths)
    is_real = torch.arange(longest, device="cpu") < torch.tensor(lengths, device="cpu")[:, None]
    if targets.dim() == 2 and len(targets) == len(lengths) and targets.size(1) >= longest:
        targets = targets[:, :longest][is_real]
    elif targets.shape != (sum(lengths),):
        return None
    labels = torch.full([len(lengths), longest + 1], blank, device="cpu")
    labels[:, :longest][is_real] = targets.long()
    return labels.t()


def _ends(log_probs: Tensor, labels: Tensor, blank: int, times: Tensor, counts: Tensor) -> Tensor:
    """The log-probabilities of ending in the last blank, and in the last label."""
    emitted = log_probs.permute(2, 0, 1).gather(0, labels[:, None].expand(-1, len(log_probs), -1))
    blanks = log_probs[..., blank].contiguous()
    in_blank: list[Tensor] = []
    in_label = [torch.full_like(blanks, -math.inf)]
    for label, repeats in zip(
        emitted.unbind(), (labels == labels.roll(1, 0)).unbind(), strict=True
    ):
        states = torch.ops.halograd.ctc_states.default(
            in_label[-1], blanks, label, repeats, not in_blank
        )
        in_blank.append(states[0])
        in_label.append(states[1])
    last = (counts, times - 1, torch.arange(len(times), device="cpu"))
    return torch.stack([torch.stack(states)[last] for states in (in_blank, in_label)])


def _listed(lengths: Tensor | Sequence[int]) -> list[int]:
    return list(lengths.flatten().tolist() if isinstance(lengths, Tensor) else lengths)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Tensor | None:
    """None leaves the call to ATen, as for wrong arguments and for an input of no steps."""
    batch = log_probs.unsqueeze(1) if log_probs.dim() == 2 else log_probs
    steps, lengths = _listed(input_lengths), _listed(target_lengths)
    if (
        batch.dim() != 3
        or batch.dtype not in (torch.float32, torch.float64)
        or targets.dtype not in (torch.int32, torch.int64)
        or not len(steps) == len(lengths) == batch.size(1)
        or not all(type(length) is int for length in steps + lengths)
        or not (0 <= blank < batch.size(2) and 0 < min(steps) <= max(steps) <= len(batch))
        or min(lengths) < 0
        or (labels := _labels(targets, lengths, blank)) is None
    ):
        return None
    times, counts = torch.tensor([steps, lengths], device="cpu")
    ends = _ends(batch, labels, blank, times, counts)
    is_impossible = (ends == -math.inf).all(0)
    losses = -ends.masked_fill(is_impossible, 0).logsumexp(0)
    if losses.requires_grad:
        # ATen's gradient has that of the total probability too, which a log-softmax cancels.
        is_past = torch.arange(len(batch), device="cpu")[:, None] >= times
        total = batch.masked_fill((is_past | is_impossible)[..., None], -math.inf).exp().sum((0, 2))
        losses = losses + (total - total.detach())
    if zero_infinity:
        losses = losses.masked_fill(is_impossible, 0)
    elif is_impossible.any():
        losses = losses + _without_gradient(batch, times, is_impossible)
    if reduction == _MEAN:
        return (losses / counts.clamp_min(1)).mean()
    return losses.sum() if reduction == _SUM else losses.view(log_probs.shape[1:-1])


def _without_gradient(batch: Tensor, times: Tensor, is_impossible: Tensor) -> Tensor:
    """Infinity for each impossible target, whose steps get the gradient NaN. Otherwise 0."""
    is_used = (torch.arange(len(batch), device="cpu")[:, None] < times) & is_impossible
    undefined = (batch.where(is_used[..., None], 0) * math.nan).sum((0, 2))
    return undefined.masked_fill(is_impossible, math.inf).masked_fill(~is_impossible, 0)
