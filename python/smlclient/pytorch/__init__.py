# SPDX-License-Identifier: Apache-2.0
"""The torch.distributed backend "sml".

Every `import torch` imports this file, so it must stay cheap and must not import torch itself.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

__all__ = ["empty", "register"]


def register() -> None:
    """Makes the backend known. PyTorch calls this, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0."""
    import torch.distributed

    if torch.distributed.is_available():
        from ._selection import install

        install()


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
