# SPDX-License-Identifier: Apache-2.0
"""A call's options, which PyTorch passes as an object, as a shorthand's values, or not at all."""

from datetime import timedelta
from typing import Any

from torch.distributed import ReduceOp

from .. import _client

_KEYWORDS = frozenset(("opts", "op", "root", "timeout"))
_UNSET = timedelta(0)  # and less


class Options:
    op = ReduceOp(ReduceOp.SUM)
    root = 0
    timeout_ms = 0  # the group's
    blocking = False

    def __init__(self, values: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if not _KEYWORDS.issuperset(keywords):
            raise TypeError(f"sml: A call takes no option {min(set(keywords) - _KEYWORDS)!r}.")
        for value in (*values, *keywords.values()):
            if hasattr(value, "asyncOp"):
                self.blocking, self.timeout_ms = not value.asyncOp, milliseconds(value.timeout)
                self.op = getattr(value, "reduceOp", self.op)
                self.root = getattr(value, "rootRank", 0)
            elif isinstance(value, ReduceOp.RedOpType):
                self.op = ReduceOp(value)
            elif type(value) is ReduceOp:
                self.op = value
            elif isinstance(value, int):
                self.root = value
            elif isinstance(value, timedelta):
                self.timeout_ms = milliseconds(value)
            elif value is not None:
                raise TypeError(
                    f"sml: {value!r} is not an options object, a ReduceOp, a root or a timedelta."
                )


def milliseconds(timeout: timedelta) -> int:
    """As sml.h has them: 0 if PyTorch has left the timeout unset, and -1 for no limit."""
    return _client.timeout_ms(timeout.total_seconds()) if timeout > _UNSET else 0
