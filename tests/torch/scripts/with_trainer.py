# SPDX-License-Identifier: Apache-2.0
from transformers import Trainer, TrainingArguments

from regression import BATCH, STEPS, Model, dataset, report

arguments = TrainingArguments(
    output_dir="output",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=STEPS,
    per_device_train_batch_size=BATCH,
    save_strategy="no",
    report_to="none",
)
model = Model()
Trainer(model=model, args=arguments, train_dataset=dataset()).train()
report(model)
