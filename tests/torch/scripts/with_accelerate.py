# SPDX-License-Identifier: Apache-2.0
import torch
from accelerate import Accelerator

from regression import BATCH, Model, dataset, report

accelerator = Accelerator(cpu=True)
model = Model()
wrapped, optimizer, loader = accelerator.prepare(
    model, torch.optim.Adam(model.parameters()), torch.utils.data.DataLoader(dataset(), BATCH)
)
for batch in loader:
    optimizer.zero_grad()
    loss = wrapped(**batch)["loss"]
    accelerator.backward(loss)
    optimizer.step()
    accelerator.print(accelerator.gather(loss.detach()).mean())
report(model)
accelerator.end_training()
