# SPDX-License-Identifier: Apache-2.0
import deepspeed
import torch

from regression import BATCH, Model, dataset, report

deepspeed.init_distributed(dist_backend="sml")
model = Model()
engine, _, loader, _ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.Adam(model.parameters()),
    training_data=dataset(),
    config={"train_micro_batch_size_per_gpu": BATCH, "zero_optimization": {"stage": 2}},
)
for batch in loader:
    engine.backward(engine(**batch)["loss"])
    engine.step()
report(model)
