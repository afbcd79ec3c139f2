"""Trains a small force field on forces, which are the gradient of its energy.

The loss needs the derivative of a derivative, which the halograd backend compiles.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

Energy = Callable[[Tensor], Tensor]

CUTOFF = 4.0


def distances(positions: Tensor) -> Tensor:
    """An atom counts as far from itself."""
    gaps = positions[:, :, None] - positions[:, None]
    return (gaps.square().sum(-1) + 100 * torch.eye(positions.size(1))).sqrt()


class ForceField(nn.Module):  # type: ignore[misc]
    """Each atom's energy follows from filters of the distances to its neighbours."""

    def __init__(self, bases: int = 16, width: int = 32) -> None:
        super().__init__()
        self.register_buffer("centres", torch.linspace(0, CUTOFF, bases))
        self.filters = nn.Sequential(nn.Linear(bases, width), nn.SiLU())
        self.energy = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, positions: Tensor) -> Tensor:
        apart = distances(positions)[..., None]
        fading = (torch.cos(apart.clamp(max=CUTOFF) * (torch.pi / CUTOFF)) + 1) / 2
        bases = torch.exp(-8 * (apart - self.centres) ** 2)
        return self.energy((self.filters(bases) * fading).sum(2)).sum()


def forces(energy: Energy, positions: Tensor) -> Tensor:
    positions = positions.detach().requires_grad_()
    return -torch.autograd.grad(energy(positions), positions, create_graph=True)[0]


def morse(positions: Tensor) -> Tensor:
    return (1 - torch.exp(1.2 - distances(positions))).square().sum() / 2


def molecules(count: int = 32, atoms: int = 32) -> tuple[Tensor, Tensor]:
    """Their atoms' positions, and the forces of a Morse potential."""
    positions = 5 * torch.rand(count, atoms, 3)
    return positions, forces(morse, positions).detach()


def step(
    energy: Energy, optimizer: torch.optim.Optimizer, positions: Tensor, true: Tensor
) -> Tensor:
    loss = nn.functional.mse_loss(forces(energy, positions), true)
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()
    return loss.detach()


if __name__ == "__main__":
    torch.manual_seed(0)
    model = ForceField()
    compiled = torch.compile(model, backend="halograd")
    adam = torch.optim.Adam(model.parameters(), 1e-2)
    for number in range(201):
        error = step(compiled, adam, *molecules())
        if number % 50 == 0:
            print(f"step {number}: mean squared error of the forces {error:.4f}")
