# SPDX-License-Identifier: Apache-2.0
"""sml as a c10d Backend, which PyTorch's dispatcher calls. For PyTorch 2.16 and later."""
# The base class is overloaded C++, whose stubs no one Python signature can match.
# mypy: disable-error-code="override, assignment, misc"

import errno
import zlib
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .. import _library as sml
from .._member import Member
from ._calls import Calls
from ._dynamo import never_compiled
from ._selection import NAME, devices
from ._tensors import shared_empty
from ._work import backend_error, backend_errors


@never_compiled
class BackendSml(Calls, c10d.Backend):
    # Otherwise batch_isend_irecv() returns one Work for the batch, where Gloo returns one for each.
    supports_coalescing = False
    supports_splitting = True
    supports_shrinking = True
    # The store of the last split that left this rank out. PyTorch asks again for each device.
    _declined_split: c10d.Store | None = None

    def __init__(self, member: Member, timeout: timedelta) -> None:
        c10d.Backend.__init__(self, member.query("rank"), member.query("size"))
        Calls.__init__(self, member, timeout)

    @property
    def options(self) -> c10d.Backend.Options:
        return c10d.Backend.Options(NAME, self._timeout)

    def attach(self, group: dist.ProcessGroup) -> None:
        """Makes this the backend of all the group's devices."""
        custom = dist.ProcessGroup.BackendType.CUSTOM
        self.bound_device_id = group.bound_device_id
        for device in devices():
            group._register_backend(torch.device(device), custom, self)
        group._set_default_backend(custom)

    def split(self, store: c10d.Store, ranks: list[int], options: Any) -> "BackendSml | None":
        """Every rank of this group calls it. One that is in no subgroup passes another's ranks."""
        if store is self._declined_split:
            return None
        if not all(0 <= rank < self._size for rank in ranks):
            raise ValueError(f"sml: Cannot split off {ranks} from ranks 0 to {self._size - 1}.")
        color, key = -1, 0
        if self._rank in ranks:  # only ranks that pass the same list meet
            color, key = zlib.crc32(str(ranks).encode()) >> 1, ranks.index(self._rank)
        with backend_errors():
            member = self._member.split(color, key)
        if member is None:
            self._declined_split = store
            return None
        advice = f"split_group() needs the same split_ranks on every rank; this one has {ranks}"
        return self._derived(member, len(ranks), options, advice)

    def shrink(self, exclude: list[int], flags: int = 0, options: Any = None) -> "BackendSml":
        with backend_errors():
            member = self._member.shrink(exclude)
        advice = f"shrink_group() must exclude every rank that is gone, not only {exclude}"
        return self._derived(member, self._size - len(exclude), options, advice)

    def _derived(self, member: Member, size: int, options: Any, advice: str) -> "BackendSml":
        """PyTorch numbers the ranks by itself, so it must be right about who has come."""
        if (found := member.query("size")) != size:
            member.close()
            raise dist.DistBackendError(
                f"sml: The new group has {found} of its {size} ranks. {advice}."
            )
        return BackendSml(member, self._timeout if options is None else options._timeout)

    def shutdown(self) -> None:
        self._declined_split = None
        super().shutdown()

    def eager_connect_single_device(self, device: torch.device) -> None:
        """A group is connected from the start."""

    def perform_nocolor_split(self, device: torch.device) -> None:
        """new_group() meets through the store, so ranks outside it have nothing to do."""

    def get_error(self) -> c10d.ErrorType:
        try:
            self._member.query("status")
        except sml.Error as error:
            timed_out = error.errno == errno.ETIMEDOUT
            return c10d.ErrorType.TIMEOUT if timed_out else c10d.ErrorType.COMM_ERROR
        return c10d.ErrorType.SUCCESS

    def supports_tensor_alloc(self, device: torch.device | int) -> bool:
        """DDP passes the device's index, and a CPU has none."""
        return device < 0 if isinstance(device, int) else device.type == "cpu"

    def allocate_tensor(self, size: int, *, dtype: torch.dtype, device: torch.device) -> Tensor:
        """DDP's buckets, in memory that the daemon uses in place."""
        tensor = None
        if device.type == "cpu":
            try:
                tensor = shared_empty(self._member.connection, size, dtype)
            except sml.Error as error:
                if error.errno != errno.ENOMEM:  # the bucket is then copied, as any tensor is
                    raise backend_error(error) from None
        if tensor is None:
            tensor = torch.empty(size, dtype=dtype, device=device)
        tensor.untyped_storage().__dict__["_sml_bucket"] = True
        return tensor

    def _claim_bucket(self, tensor: Tensor) -> bool:
        return "_sml_bucket" in tensor.untyped_storage().__dict__
