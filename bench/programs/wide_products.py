# SPDX-License-Identifier: Apache-2.0
"""bf16 products at the speed of f32 ones."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class WideProducts(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Multiplies bf16 as a GPU does: in f32, with one rounding at the end. PyTorch's own kernels
    take many times as long on a CPU without bf16 instructions."""

    PRODUCTS = ("mm", "addmm", "bmm", "convolution", "convolution_backward")

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function.overloadpacket.__name__ in self.PRODUCTS and args[0].dtype == torch.bfloat16:
            result = function(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
            return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)
        return function(*args, **kwargs)
