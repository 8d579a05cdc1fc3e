# SPDX-License-Identifier: Apache-2.0
"""Starts Ray and two workers on this host: python with_ray.py ADDRESS FOLDER"""

import contextlib
import sys
from pathlib import Path

import ray
import torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer, prepare_data_loader, prepare_model

from regression import BATCH, Model, dataset, report

address, folder = sys.argv[1:]


def train():
    model = Model()
    wrapped, optimizer = prepare_model(model), torch.optim.Adam(model.parameters())
    for batch in prepare_data_loader(torch.utils.data.DataLoader(dataset(), BATCH)):
        optimizer.zero_grad()
        wrapped(**batch)["loss"].backward()
        optimizer.step()
    log = Path(folder, f"rank{torch.distributed.get_rank()}")
    with log.open("w") as output, contextlib.redirect_stdout(output):
        report(model)


ray.init(
    num_cpus=3,
    include_dashboard=False,
    object_store_memory=100 << 20,
    _node_ip_address=address,
    _temp_dir=folder,
)
TorchTrainer(
    train,
    torch_config=TorchConfig(backend="sml"),
    scaling_config=ScalingConfig(num_workers=2),
    run_config=RunConfig(storage_path=folder),
).fit()
