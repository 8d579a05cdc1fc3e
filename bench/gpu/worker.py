# SPDX-License-Identifier: Apache-2.0
"""worker.py BACKEND ADDRESS: one rank of one contender, which serves run.py until it is ended."""

import functools
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Client
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

DEVICE = torch.device("cuda", 0)
VOCABULARY, WIDTH, LAYERS, HEADS, CONTEXT = 50257, 768, 12, 12, 1024
SEQUENCES = 4  # in a rank's batch

Answer = tuple[list[float], list[float]]  # the seconds of each call, and any losses


class Gpt2(nn.Module):
    """The shape of GPT-2 small: 124 million parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(VOCABULARY, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, HEADS, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(LAYERS)
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, DEVICE)

    def forward(self, text: Tensor) -> Tensor:
        state = nn.functional.embedding(text[:, :-1], self.tokens) + self.positions
        for block in self.blocks:
            state = block(state, self.mask, is_causal=True)
        logits = self.norm(state) @ self.tokens.T
        return nn.functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


def timed(work: Callable[[], object]) -> float:
    """Sleeps until the GPU is done, where torch.cuda.synchronize() would burn a core."""
    start = time.perf_counter()
    work()
    done = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
    done.record()
    done.synchronize()
    return time.perf_counter() - start


def all_reduce(size: int, calls: int) -> Answer:
    """Whole numbers make the sum exact in any order."""
    pattern = (torch.arange(size // 4, device=DEVICE) % 1021 + 1).float()
    ranks, seconds = dist.get_world_size(), []
    for _ in range(calls):
        tensor = pattern * (dist.get_rank() + 1)
        timed(lambda: dist.all_reduce(torch.ones(1, device=DEVICE)))  # lines the ranks up
        seconds.append(timed(functools.partial(dist.all_reduce, tensor)))
        if not torch.equal(tensor, pattern * (ranks * (ranks + 1) // 2)):
            raise RuntimeError("the sum is wrong")
    return seconds, []


@functools.cache
def trainer() -> Callable[[], Tensor]:
    """Learns the bytes of Python's reference manual, from the same seed on every backend."""
    torch.manual_seed(0)
    model = DistributedDataParallel(Gpt2().to(DEVICE), gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    text = torch.tensor(list("".join(topics.values()).encode()), device=DEVICE)
    windows = text.unfold(0, CONTEXT + 1, 1)
    sampler = torch.Generator(DEVICE).manual_seed(dist.get_rank())

    def step() -> Tensor:
        batch = windows[torch.randint(len(windows), (SEQUENCES,), generator=sampler, device=DEVICE)]
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16):
            loss: Tensor = model(batch)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return loss.detach()

    return step


def train(steps: int) -> Answer:
    step = trainer()
    losses: list[Tensor] = []
    seconds = [timed(lambda: losses.append(step())) for _ in range(steps)]
    return seconds, list(map(float, losses))


def main() -> None:
    backend, address = sys.argv[1:]
    # With a host id each, NCCL takes ranks on one GPU for two hosts.
    os.environ["NCCL_HOSTID"] = f"host{os.environ['RANK']}"
    torch.use_deterministic_algorithms(True)  # so that losses differ only if gradients' sums do
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.cuda.set_device(DEVICE)
    dist.init_process_group(backend)
    tasks: dict[str, Callable[..., object]] = {"all_reduce": all_reduce, "train": train}
    with Client(address) as runner:
        runner.send(dist.get_rank())
        while True:
            name, *arguments = runner.recv()
            runner.send(tasks[name](*arguments))


if __name__ == "__main__":
    main()
