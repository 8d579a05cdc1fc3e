# SPDX-License-Identifier: Apache-2.0
import lightning
import torch

from regression import BATCH, Model, dataset, report


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        loss = self.model(**batch)["loss"]
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


module = Module()
trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", devices=1, num_nodes=2, max_epochs=1)
trainer.fit(module, torch.utils.data.DataLoader(dataset(), BATCH, num_workers=1))
report(module.model)
