# SPDX-License-Identifier: Apache-2.0
"""Keeps torch.compile out of the backend, which it would not enter if that were C++."""

import types
from typing import TypeVar

from torch._C._dynamo import eval_frame

Class = TypeVar("Class", bound=type)


def never_compiled(cls: Class) -> Class:
    """Marks the methods and all that they call. torch.compiler.disable() would take seconds to
    import, and slow every call."""
    skip = eval_frame._FrameAction.SKIP
    for member in vars(cls).values():
        if isinstance(member, types.FunctionType):
            eval_frame.set_code_exec_strategy(
                member.__code__, eval_frame._FrameExecStrategy(skip, skip)
            )
    return cls
