# SPDX-License-Identifier: Apache-2.0
"""The last block of each pretrained model, with its loss. The blocks below are frozen, so their
output is computed once, and a training step is short enough for many ranks to share a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class GptTop(nn.Module):
    WIDTH, HEADS = 768, 12

    def __init__(self) -> None:
        super().__init__()
        width = self.WIDTH
        self.attention_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attention_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor, labels: Tensor, classes: Tensor) -> Tensor:
        """classes holds the embedding of each token that occurs in the text."""
        parts = self.attention_in(features).unflatten(-1, (3, self.HEADS, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = features + self.attention_out(mixed.transpose(1, 2).flatten(2))
        logits = functional.linear(self.norm(hidden + self.mlp(hidden)), classes)
        return functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


class ResnetTop(nn.Module):
    WIDE, NARROW = 2048, 512

    def __init__(self) -> None:
        super().__init__()
        wide, narrow = self.WIDE, self.NARROW
        self.first, self.second, self.third = (
            nn.Sequential(
                nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False),
                nn.BatchNorm2d(outputs),
            )
            for inputs, outputs, side in ((wide, narrow, 1), (narrow, narrow, 3), (narrow, wide, 1))
        )

    def forward(self, features: Tensor, labels: Tensor, classes: Tensor) -> Tensor:
        """classes holds the weights of the last layer."""
        hidden = torch.relu(features + self.third(self.second(self.first(features).relu()).relu()))
        logits = functional.linear(hidden.mean((2, 3)), classes)
        return functional.cross_entropy(logits.float(), labels)


TOPS = {"gpt": GptTop, "conv": ResnetTop}
