# SPDX-License-Identifier: Apache-2.0
"""sml as a ProcessGroup, for releases before 2.16. Its calls bypass PyTorch's dispatcher."""
# The base class is overloaded C++, whose stubs no one Python signature can match.
# mypy: disable-error-code="override, assignment, misc"

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._member import Member
from . import _buckets
from ._calls import Calls
from ._dynamo import never_compiled
from ._selection import FULL_TORCH, devices
from ._work import Work, backend_errors


@never_compiled
class ProcessGroupSml(Calls, dist.ProcessGroup):
    def __init__(self, member: Member, timeout: timedelta, store: c10d.Store) -> None:
        rank, size = member.query("rank"), member.query("size")
        dist.ProcessGroup.__init__(self, rank, size)
        Calls.__init__(self, member, timeout)
        self._store = store

        # PyTorch keeps a group's name and devices in an attached backend. This one runs nothing.
        placeholder = _placeholder_backend(rank, size)
        custom = dist.ProcessGroup.BackendType.CUSTOM
        for device in devices():
            self._register_backend(torch.device(device), custom, placeholder)
        self._set_default_backend(custom)

    def _launch(self, *arguments: Any, **keywords: Any) -> Work:
        _refuse_tracing()
        return super()._launch(*arguments, **keywords)

    def run_direct(self, *arguments: Any) -> Work | None:
        _refuse_tracing()
        return super().run_direct(*arguments)

    def _claim_bucket(self, tensor: Tensor) -> bool:
        if not _buckets.called_by_reducer(depth=2):
            return False
        with backend_errors():
            _buckets.adopt(tensor, self._member.connection)
        return True

    def get_group_store(self) -> c10d.Store:
        return self._store

    recvAnysource = Calls.recv_anysource  # noqa: N815


def _refuse_tracing() -> None:
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        raise RuntimeError(
            f"sml: This call would be missing from the traced graph. Use PyTorch {FULL_TORCH} or "
            "later, or torch.distributed._functional_collectives."
        )


def _placeholder_backend(rank: int, size: int) -> Any:
    if hasattr(c10d, "FakeProcessGroup"):  # older releases cannot make a bare Backend
        options = c10d.FakeProcessGroup.Options()
        options.error_on_collective = True
        return c10d.FakeProcessGroup._create_internal(rank, size, options)
    return c10d.Backend(rank, size)
