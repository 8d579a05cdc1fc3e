# SPDX-License-Identifier: Apache-2.0
"""The manual's recipe for torchft. Three replicas train, one is killed, and it joins again."""

import multiprocessing
import os
import signal
import time
from datetime import timedelta

import torch
import torch._dynamo  # each replica would import it
import torchft
from torchft.checkpointing.pg_transport import PGTransport
from torchft.coordination import LighthouseServer
from torchft.process_group import ProcessGroupWrapper

import smlclient.pytorch
from forking import Rank

WIDTH = 512
TIMEOUT = timedelta(minutes=3)
LIGHTHOUSE = "127.0.0.1:29510"


class ProcessGroupSml(ProcessGroupWrapper):
    def _create_pg(self, store, rank, world_size):
        return smlclient.pytorch.create_process_group(store, rank, world_size, self._timeout)

    def getBackendName(self):  # noqa: N802
        return "torchft-sml"


def serve_lighthouse(_rank):
    _server = LighthouseServer(LIGHTHOUSE, min_replicas=2, join_timeout_ms=60_000)
    signal.pause()


def make_manager(rank, model, sizes, store):
    def load(state):
        model.load_state_dict(state["model"])
        sizes[:] = state["sizes"]

    group = ProcessGroupSml(TIMEOUT)
    return torchft.Manager(
        group,
        load,
        lambda: {"model": model.state_dict(), "sizes": sizes},
        min_replica_size=2,
        use_async_quorum=False,
        timeout=TIMEOUT,
        rank=0,
        world_size=1,
        store_addr=store.host,
        store_port=store.port,
        lighthouse_addr=f"http://{LIGHTHOUSE}",
        replica_id=f"replica{rank}",
        hostname=store.host,
        checkpoint_transport=PGTransport(group, TIMEOUT, torch.device("cpu")),
    )


def train(rank, dies, two_went_on, results):
    """sizes has the number of replicas in each committed step."""
    torch.manual_seed(rank)
    model, sizes = torch.nn.Linear(WIDTH, WIDTH), []
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    manager = make_manager(rank, model, sizes, store)
    optimizer = torchft.Optimizer(manager, torch.optim.SGD(model.parameters(), lr=10))
    while True:
        optimizer.zero_grad()
        step, history = manager.current_step(), "".join(map(str, sizes))
        rows = torch.randn(64, WIDTH)
        loss = torch.nn.functional.mse_loss(model(rows), rows)
        if dies and history.endswith("333"):
            os.kill(os.getpid(), signal.SIGKILL)
        loss.backward()
        for work in [manager.allreduce(parameter.grad) for parameter in model.parameters()]:
            work.wait()
        optimizer.step()
        if manager.current_step() > step:
            sizes.append(manager.num_participants())
            print(f"replica {rank} committed step {step} with {sizes[-1]} replicas", flush=True)
        history = "".join(map(str, sizes))
        if "33322" in history:
            two_went_on.set()
            if history.endswith("2333"):
                break
        time.sleep(0.05)  # leaves the CPU to a replica that is starting
    results.put((history, model.weight.sum().item(), loss.item()))
    manager.shutdown()


def main():
    two_went_on, results = multiprocessing.Event(), multiprocessing.SimpleQueue()

    def start(target, *arguments):
        process = Rank(target=target, args=arguments, daemon=True)
        process.start()
        return process

    start(serve_lighthouse, 0)
    replicas = [start(train, rank, rank == 2, two_went_on, results) for rank in range(3)]
    replicas[2].join()
    assert replicas[2].exitcode == -signal.SIGKILL
    assert two_went_on.wait(TIMEOUT.total_seconds())
    replicas[2] = start(train, 2, False, two_went_on, results)
    for replica in replicas:
        replica.join()
        assert replica.exitcode == 0
    reports = [results.get() for _ in replicas]
    print(reports)
    assert len({(history, weights) for history, weights, _ in reports}) == 1
    assert all(loss < 1.1 for *_, loss in reports)  # it starts at 4/3


if __name__ == "__main__":
    main()
