# SPDX-License-Identifier: Apache-2.0
"""The model and data of the framework scripts. None of them knows of sml."""

import hashlib

import torch

WIDTH, STEPS, BATCH = 512, 20, 8


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, inputs, labels):
        return {"loss": torch.nn.functional.mse_loss(self.linear(inputs), labels)}


def dataset():
    rows = torch.randn(2 * STEPS * BATCH, WIDTH, generator=torch.Generator().manual_seed(0))
    return [{"inputs": row, "labels": 2 * row} for row in rows]


def report(model):
    weights = model.linear.weight.detach()
    print(
        f"\nbackend {torch.distributed.get_backend()}",
        f"trained {not torch.equal(weights, Model().linear.weight)}",
        f"weights {hashlib.sha256(weights.numpy().tobytes()).hexdigest()}",
    )
