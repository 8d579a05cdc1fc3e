# SPDX-License-Identifier: Apache-2.0
"""Computes from a pretrained model what the ranks of training_rank.py load.

usage: gradients.py FOLDER/MODEL-KIND.pt

MODEL is gpt or conv. KIND is autocast, bf16 or f32 for a sample of each of 8 ranks' gradients, or
top for the model's last block and its inputs.
"""

import sys
from pathlib import Path
from typing import Any

import pretrained
import torch
import transformers
from top_layers import GptTop, ResnetTop
from torch import Tensor, nn
from wide_products import WideProducts

RANKS = 8
# Evenly spaced stretches, so that each layer has its share and values keep their neighbours.
STRETCHES, STRETCH_VALUES = 256, 8192
PASSAGE_TOKENS, CROPS = 32, 64


def sample_gradient(model: Any, batch: pretrained.Batch, autocast: bool) -> Tensor:
    batch = {
        name: each.to(model.dtype) if each.is_floating_point() else each
        for name, each in batch.items()
    }
    model.zero_grad()
    with WideProducts():  # type: ignore[no-untyped-call]
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = model(**batch).loss
        loss.backward()
    flat = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    return flat.unfold(0, STRETCH_VALUES, len(flat) // STRETCHES)[:STRETCHES].flatten()


def sample_gradients(name: str, precision: str) -> Tensor:
    """A row for each rank, not yet divided by the number of ranks."""
    load, make_batch = pretrained.MODELS[name]
    model = load().bfloat16() if precision == "bf16" else load()
    torch.manual_seed(0)  # for dropout
    autocast = precision == "autocast"
    return torch.stack([sample_gradient(model, make_batch(r), autocast) for r in range(RANKS)])


def run_below(block: nn.Module, model: Any, inputs: Tensor) -> tuple[Tensor, Any]:
    """The block's input, and the model's output."""
    seen = []
    block.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    output = model.eval()(inputs)
    return seen[0], output


def copy_top(
    top: nn.Module, layers: list[Any], data: dict[str, Tensor], logits: Tensor
) -> dict[str, Any]:
    """Gives top the layers' weights, and makes sure that it then has the whole model's loss."""
    sources = [
        each.T if isinstance(layer, transformers.Conv1D) and each.dim() == 2 else each
        for layer in layers
        for each in layer.state_dict().values()
    ]
    top.load_state_dict(dict(zip(top.state_dict(), sources, strict=True)))
    expected = nn.functional.cross_entropy(logits.flatten(0, -2), data["labels"].flatten())
    torch.testing.assert_close(top.eval()(**data), expected, rtol=1e-4, atol=0)
    return {"weights": top.state_dict(), **data}


@torch.no_grad()
def gpt_top() -> dict[str, Any]:
    model, tokens = pretrained.load_gpt().transformer, pretrained.tokens()
    block = model.h[-1]
    passages = tokens.unfold(0, PASSAGE_TOKENS + 1, PASSAGE_TOKENS)
    features, output = run_below(block, model, passages[:, :-1])
    vocabulary, labels = torch.unique(passages[:, 1:], return_inverse=True)
    classes = model.wte.weight[vocabulary]
    attention, mlp = block.attn, block.mlp
    layers = [block.ln_1, attention.c_attn, attention.c_proj, block.ln_2, mlp.c_fc, mlp.c_proj]
    data = {"features": features, "labels": labels, "classes": classes}
    return copy_top(GptTop(), [*layers, model.ln_f], data, output.last_hidden_state @ classes.T)


@torch.no_grad()
def resnet_top() -> dict[str, Any]:
    model, batch = pretrained.load_resnet(), pretrained.image_batch(0, CROPS)
    block = model.resnet.encoder.stages[-1].layers[-1]
    features, output = run_below(block, model, batch["pixel_values"])
    classes = model.classifier[-1].weight.detach()
    data = {"features": features.contiguous(), "labels": batch["labels"], "classes": classes}
    return copy_top(ResnetTop(), [block], data, output.logits - model.classifier[-1].bias)


def main() -> None:
    transformers.logging.set_verbosity_error()
    path = Path(sys.argv[1])
    name, kind = path.stem.split("-")
    tops = {"gpt": gpt_top, "conv": resnet_top}
    partial = path.with_suffix(".partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(tops[name]() if kind == "top" else sample_gradients(name, kind), partial)
    partial.rename(path)


if __name__ == "__main__":
    main()
