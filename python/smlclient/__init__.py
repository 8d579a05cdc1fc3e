# SPDX-License-Identifier: Apache-2.0
"""Collective communication through the local smld daemon.

    with smlclient.connect() as client, client.join() as group:
        group.allreduce(array)

PyTorch scripts need no import: they pass "sml" to torch.distributed.init_process_group().
"""

from ._client import Client, connect
from ._group import Group
from ._library import Error, version
from ._request import Request

__all__ = ["Client", "Error", "Group", "Request", "connect", "version"]
