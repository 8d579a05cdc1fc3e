# SPDX-License-Identifier: Apache-2.0
"""Pretrained models from Hugging Face, and real batches to fine-tune them on."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import skimage.data
import torch
import transformers

GPT, RESNET = "distilbert/distilgpt2", "microsoft/resnet-50"
LICENCES = Path("/usr/share/common-licenses")
# From scikit-image: by NASA and SpaceX (public domain), Stefan van der Walt and Rachel Michetti
# (CC0). The task is to tell which of them a crop is from.
PHOTOGRAPHS = ("astronaut", "rocket", "chelsea", "coffee")
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Batch = dict[str, torch.Tensor]


def load_gpt() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(GPT, dtype=torch.float32).train()


def load_resnet() -> Any:
    torch.manual_seed(0)  # for the new last layer
    return transformers.AutoModelForImageClassification.from_pretrained(
        RESNET, num_labels=len(PHOTOGRAPHS), ignore_mismatched_sizes=True
    ).train()


@functools.cache
def tokens() -> torch.Tensor:
    names = ("Apache-2.0", "Artistic", "GFDL-1.3", "GPL-3", "MPL-2.0")
    text = " ".join(word for name in names for word in (LICENCES / name).read_text().split())
    return torch.tensor(
        transformers.AutoTokenizer.from_pretrained(GPT)(text, verbose=False).input_ids
    )


def text_batch(seed: int, count: int = 2, length: int = 64) -> Batch:
    passages = tokens().unfold(0, length, 1)
    generator = torch.Generator().manual_seed(seed)
    chosen = passages[torch.randint(len(passages), (count,), generator=generator)]
    return {"input_ids": chosen, "labels": chosen}


def image_batch(seed: int, count: int = 8, side: int = 112) -> Batch:
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(len(PHOTOGRAPHS), (count,), generator=generator)
    crops = []
    for label in labels:
        photograph = torch.from_numpy(getattr(skimage.data, PHOTOGRAPHS[label])())
        top, left = (
            int(torch.randint(length - side, (), generator=generator))
            for length in photograph.shape[:2]
        )
        crops.append(photograph[top : top + side, left : left + side] / 255)
    pixels = (torch.stack(crops) - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_DEVIATION)
    return {"pixel_values": pixels.permute(0, 3, 1, 2), "labels": labels}


MODELS: dict[str, tuple[Callable[[], Any], Callable[[int], Batch]]] = {
    "gpt": (load_gpt, text_batch),
    "conv": (load_resnet, image_batch),
}
