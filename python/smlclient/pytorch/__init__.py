# SPDX-License-Identifier: Apache-2.0
"""The torch.distributed backend "sml".

Every `import torch` imports this file, so it must stay cheap and must not import torch itself.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    import torch
    from torch._C._distributed_c10d import Store

__all__ = ["create_process_group", "empty", "register"]


def register() -> None:
    """Makes the backend known. PyTorch calls this, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0."""
    import torch.distributed

    if torch.distributed.is_available():
        from ._selection import install

        install()


def create_process_group(
    store: "Store",
    rank: int,
    size: int,
    timeout: timedelta = timedelta(minutes=30),
) -> "torch.distributed.ProcessGroup":
    """A group that needs no init_process_group(), for libraries that manage their own.

    It returns once `size` ranks have called it on one store. End it with shutdown() or abort().
    """
    from ._selection import create

    if not 0 <= rank < size:
        raise ValueError(f"sml: The rank is {rank}; a group of {size} has ranks 0 to {size - 1}.")
    group = create(store, [], rank, size, timeout, "group", whole_group=True)
    return cast("torch.distributed.ProcessGroup", group)


def empty(size: int | Sequence[int], dtype: "torch.dtype | None" = None) -> "torch.Tensor":
    """Like torch.empty(), in memory that the daemon uses in place. Other tensors are copied."""
    import torch

    from ._rendezvous import connection
    from ._tensors import shared_empty
    from ._work import backend_errors

    shape = torch.Size([size] if isinstance(size, int) else size)
    with backend_errors():
        flat = shared_empty(connection(), shape.numel(), dtype or torch.get_default_dtype())
    return flat.view(shape)
