# SPDX-License-Identifier: Apache-2.0
"""Tensors on devices for which the library has no driver, such as mlu, npu and xpu.

PyTorch copies them to shared memory and back. Both copies are made on the stream that was current
at the call, and block their thread. So a call follows earlier work on that stream, and its result
is on the device for every stream once it has been waited for.
"""

from collections.abc import Callable
from typing import Any

import torch

from .. import _library as sml
from ._dynamo import never_compiled
from ._work import Work


@never_compiled
class StagedWork(Work):
    def post(self, call: sml.Call, keep: object, finish: Callable[[], None] | None) -> None:
        super().post(call, keep, finish and _on_current_stream(self.device, finish))


def _on_current_stream(device: torch.device, work: Callable[[], None]) -> Callable[[], None]:
    """Any thread may see a request finish, each with a current stream of its own."""
    module: Any = torch.get_device_module(device)
    if not hasattr(module, "current_stream"):
        return work
    stream = module.current_stream(device)

    def run() -> None:
        with module.stream(stream):
            work()

    return run
