# SPDX-License-Identifier: Apache-2.0
"""Forms a group by passing a fresh token through PyTorch's store.

The store may outlive a group and even its processes, as torchrun's does across restarts, so a
fixed key could hold a stale token. Instead each rank draws a ticket from a counter, and rank 0
answers every new ticket while its join is pending. Answers to dead ranks are never read.
"""

import hashlib
import os
from datetime import timedelta

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from .. import _client
from .. import _library as sml
from .._connection import Connection
from .._member import Member, members_of
from ._work import backend_errors

_connection: Connection | None = None
_joined = False


def connection() -> Connection:
    """The process's groups share one, so that all of them use its shared tensors in place.

    It is renewed once its groups are gone, because the daemon may have been restarted since.
    """
    global _connection, _joined
    if (
        _connection is None
        or _connection.pid != os.getpid()
        or (_joined and not members_of(_connection))
    ):
        _connection, _joined = Connection(None), False
    return _connection


def join(store: Store, rank: int, size: int, timeout: timedelta, name: str) -> Member:
    global _joined
    with backend_errors():
        shared, _joined = connection(), True
        token = _client.create_token(shared) if rank == 0 else _ask(store, timeout)
        options = sml.GroupOptions(
            name=name.encode(),
            rank=rank,
            size=size,
            token=_client.encode_token(token),
            rendezvous=_host_of(store).encode(),
            timeout_ms=_client.timeout_ms(timeout.total_seconds()),
        )
        member = _client.join(
            shared, options, (lambda: _answer(store, token)) if rank == 0 else None
        )
        try:
            # No rank may draw the next group's ticket while rank 0 still hands out this token.
            member.complete(member.post(sml.Call(collective=sml.BARRIER, device=sml.DEVICE_CPU)))
        except BaseException:
            member.close(0)
            raise
        return member


def join_ranks(
    store: Store, ranks: list[int], rank: int, size: int, timeout: timedelta, name: str
) -> Member:
    """ranks: a subgroup's global ranks; empty for the default group.

    PyTorch names a subgroup by counting calls of new_group(), so ranks that make different calls
    share a name. Only those that pass the same list meet.
    """
    if not ranks:
        return join(store, rank, size, timeout, name)
    store.set(f"sml/ranks/{ranks[rank]}", str(ranks))
    digest = hashlib.sha256(str(ranks).encode()).hexdigest()[:32]
    try:
        return join(PrefixStore(digest, store), rank, size, timeout, name)
    except dist.DistBackendError as error:
        for other in ranks:
            key = f"sml/ranks/{other}"
            if store.check([key]) and (theirs := store.get(key).decode()) != str(ranks):
                raise dist.DistBackendError(
                    f"{error} Rank {ranks[rank]} called new_group() with {ranks}, where rank "
                    f"{other} passed {theirs}. Every rank must make the same calls of new_group()."
                ) from None
        raise


def count_hosts(
    store: Store, name: str, ranks: list[int], rank: int, size: int, timeout: timedelta
) -> int:
    store = PrefixStore(f"{name}/hosts/", store)
    member = join_ranks(store, ranks, rank, size, timeout, "torch host count")
    try:
        return member.query("hosts")
    finally:
        member.close()


def _host_of(store: Store) -> str:
    """Every rank has reached a TCP store's host, so it is worth a try if the token's is not."""
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else ""


def _ask(store: Store, timeout: timedelta) -> str:
    key = f"sml/token/{store.add('sml/tickets', 1)}"
    try:
        store.wait([key], timeout)
    except RuntimeError as error:
        raise dist.DistBackendError(
            f"sml: Rank 0 of the group did not hand out a join token ({error})."
        ) from error
    token = store.get(key).decode()
    store.delete_key(key)
    return token


def _answer(store: Store, token: str) -> None:
    answered, drawn = store.add("sml/answered", 0), store.add("sml/tickets", 0)
    if drawn > answered:
        keys = [f"sml/token/{ticket}" for ticket in range(answered + 1, drawn + 1)]
        store.multi_set(keys, [token] * len(keys))  # type: ignore[attr-defined]
        store.add("sml/answered", drawn - answered)
