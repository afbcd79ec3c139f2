"""Exports host.c's models: `python models.py FOLDER NAME [TARGET]`."""

import sys

import torch

import halograd.torch


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(128, 128)

    def forward(self, x):
        return self.layer(x).tanh().square().mean()


def example():
    return (torch.arange(256 * 128) % 7).float().view(256, 128)


def new_optimizer(model):
    return torch.optim.SGD(model.parameters(), 0.01)


def export(folder, name, target="host"):
    model = Network()
    optimizer = new_optimizer(model) if name == "second" else None
    halograd.torch.export(
        model, (example(),), folder, name=name, optimizer=optimizer, target=target
    )


if __name__ == "__main__":
    export(*sys.argv[1:])
