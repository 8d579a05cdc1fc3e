# SPDX-License-Identifier: Apache-2.0
"""Loses its daemon, and forms a group again once the file named on the command line exists."""

import os
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("sml")
print("running", flush=True)
try:
    while True:
        dist.all_reduce(torch.zeros(1000))
        time.sleep(0.01)
except dist.DistBackendError as error:
    print("failed:", error)
dist.destroy_process_group()

while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
dist.init_process_group("sml")
dist.all_reduce(ones := torch.ones(1))
print(f"sum {ones.item():g}")
dist.destroy_process_group()
