# SPDX-License-Identifier: Apache-2.0
"""Decides which process groups are sml's: those that name it, and those of SML_TORCH_REPLACE.

PyTorch tells a backend neither the string that was asked for nor device_id, and has no way to
substitute one backend for another. Its private functions are wrapped for that. Other backends'
groups pass through unchanged.
"""

import functools
import inspect
import logging
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store, TCPStore
from torch.distributed import distributed_c10d as c10d

NAME = "sml"
OLDEST_TORCH = "2.11"
FULL_TORCH = "2.16"  # from here on, Python can implement all of a Backend
_DEVICES = ("cpu", "cuda")
_UNSPECIFIED = "undefined"
_REPLACEABLE = ("gloo", "nccl")
# Passed in place of the backend's options, when sml serves every device of a group.
_WHOLE_GROUP = object()

_installed = False
_replaced_default: str | None = None  # what the default group asked for, if it got sml instead
# Keeps rank 0's TCP store server up after destroy_process_group(). Otherwise a faster rank's next
# init_process_group() connects to the old server just before it stops. Other backends would trip
# over their old keys, so this ends when one of them is used.
_kept_store: object = None
_announced: set[str] = set()
_offers_buckets: bool | None = None  # None until the first group that could

Arguments = dict[str, Any]


def install() -> None:
    global _installed  # noqa: PLW0603
    if _installed:
        return
    _installed = True
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=list(_DEVICES))
    if torch.__version__ >= OLDEST_TORCH:
        _wrap("_new_process_group_helper", _choose_backend)
        _wrap("_new_group_with_tag", _inherit_request)
    if torch.__version__ >= FULL_TORCH:
        _wrap("_create_shrunk_process_group", _attach_shrunk)


def devices() -> list[str]:
    """A vendor's package may add its device after `import torch`, so each new group asks."""
    added = torch.accelerator.current_accelerator()
    return [*_DEVICES, *([] if added is None or added.type in _DEVICES else [added.type])]


def _create(options: Any, backend_options: object) -> Any:
    ranks, rank, size = options.global_ranks_in_group, options.group_rank, options.group_size
    arguments = options.store, ranks, rank, size, options.timeout, options.group_id
    return create(*arguments, whole_group=backend_options is _WHOLE_GROUP)


def create(
    store: Store,
    ranks: list[int],
    rank: int,
    size: int,
    timeout: timedelta,
    name: str,
    *,
    whole_group: bool,
) -> Any:
    """A ProcessGroup, or else a Backend for PyTorch to put beside another."""
    if torch.__version__ < OLDEST_TORCH:
        raise RuntimeError(f"sml needs PyTorch {OLDEST_TORCH} or later, not {torch.__version__}.")
    from ._rendezvous import join_ranks

    member = join_ranks(store, ranks, rank, size, timeout, f"torch {name}")
    if torch.__version__ < FULL_TORCH:
        from ._process_group import ProcessGroupSml

        return ProcessGroupSml(member, timeout, store)
    from ._backend import BackendSml
    from ._whole_group import WholeGroup

    _offer_buckets(True)
    backend = BackendSml(member, timeout)
    return WholeGroup(store, backend) if whole_group else backend


def _offer_buckets(wanted: bool) -> None:
    """DDP asks a backend for its buckets' memory only if a variable says so. That would change
    what it does on NCCL too, so the offer ends with the first group of such a backend."""
    global _offers_buckets  # noqa: PLW0603
    variable = "DDP_DISABLE_COMM_MEM"
    if wanted and _offers_buckets is None and variable not in os.environ:
        os.environ[variable], _offers_buckets = "0", True
    elif not wanted:
        if _offers_buckets:
            os.environ.pop(variable, None)
        _offers_buckets = False


def _attach_shrunk(create_group: Callable[..., Any], arguments: Arguments) -> Any:
    """PyTorch takes a shrunk backend for Gloo or NCCL, and gives it one device."""
    from ._backend import BackendSml

    group, backend = create_group(**arguments), arguments["new_backend"]
    if isinstance(backend, BackendSml):
        backend.attach(group)
        ranks = arguments["remaining_ranks"]
        c10d._maybe_attach_flight_recorder(group, c10d.BackendConfig(NAME), ranks)
    return group


def _wrap(name: str, wrapper: Callable[[Callable[..., Any], Arguments], Any]) -> None:
    original = getattr(c10d, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, inspect.signature(original).bind(*args, **kwargs).arguments)

    setattr(c10d, name, wrapped)


def _inherit_request(new_group: Callable[..., Any], arguments: Arguments) -> Any:
    """A subgroup repeats the default group's request, since it may lie within one host."""
    if _replaced_default is not None and not arguments.get("backend"):
        arguments["backend"] = _replaced_default
    return new_group(**arguments)


def _choose_backend(create_group: Callable[..., Any], arguments: Arguments) -> Any:
    global _replaced_default, _kept_store  # noqa: PLW0603
    request = str(arguments["backend"]).lower()
    chosen = _choose(request, arguments)
    if is_default := not arguments["global_ranks_in_group"]:
        _replaced_default = request if chosen != request else None
    if chosen != request:
        arguments["backend"] = chosen
        what = "with no backend" if request == _UNSPECIFIED else f'for "{request}"'
        where = NAME if chosen == NAME else f'"{chosen}"'
        _announce("replaced", f"process groups requested {what} run on {where}", arguments)
    if _names(chosen) == {NAME}:
        arguments["backend_options"] = _WHOLE_GROUP

    group, store = create_group(**arguments)
    if not _names(c10d._world.pg_backend_config.get(group, NAME)) <= {NAME, "gloo"}:
        _offer_buckets(False)
    if _names(chosen) != {NAME}:
        _kept_store = None
    elif isinstance(group, dist.ProcessGroup):
        group.bound_device_id = arguments.get("device_id")
        if is_default and group.size() > 1:
            # Any other store must go with the group: a FileStore removes its file only then.
            is_server = isinstance(store._underlying_non_prefix_store, TCPStore)
            _kept_store = store if is_server else None
    if is_default and chosen != request and _may_stay_on_nccl(request):
        _refuse_splits(group)
    return group, store


def _refuse_splits(group: Any) -> None:
    """DeviceMesh splits a group that has a device, which would take NCCL's groups from it."""
    if torch.__version__ >= FULL_TORCH and group.bound_device_id is not None:
        backend = group._get_backend(group.bound_device_id)
        if backend.name() == NAME:
            backend.supports_splitting = False


def _names(request: str) -> set[str]:
    """The backends in a string such as "gloo" or "cpu:gloo,cuda:nccl"."""
    return {part.rpartition(":")[2] for part in request.lower().split(",")}


def _replaced_names() -> set[str]:
    setting = os.environ.get("SML_TORCH_REPLACE", "")
    names = {name.strip().lower() for name in setting.split(",")} - {""}
    if not names.issubset(_REPLACEABLE):
        raise ValueError(f"SML_TORCH_REPLACE is {setting!r}; set it to gloo, nccl or gloo,nccl.")
    return names


def _choose(request: str, arguments: Arguments) -> str:
    """The request, with sml in the place of the backends that it replaces."""
    names, replaced = _names(request), _replaced_names()
    replaced = names & (replaced | {_UNSPECIFIED} if replaced else replaced)
    others = sorted(names - {NAME, *replaced})
    if others and (replaced or NAME in names) and torch.__version__ < FULL_TORCH:
        raise ValueError(
            f'sml cannot share a process group with {" and ".join(others)}, as "{request}" asks, '
            f'before PyTorch {FULL_TORCH}. Use "sml" for all devices, list every backend of that '
            "string in SML_TORCH_REPLACE, or make one group for each backend with new_group()."
        )
    if not replaced:
        return request
    if _may_stay_on_nccl(request) and _is_within_a_host(arguments):
        _announce("kept", "CUDA groups within one host stay on NCCL", arguments)
        return request
    if not others:
        return NAME
    pairs = (part.split(":", 1) for part in request.split(","))
    return ",".join(f"{device}:{NAME if name in replaced else name}" for device, name in pairs)


def _may_stay_on_nccl(request: str) -> bool:
    """NCCL has NVLink within a host, and sml does not."""
    names = _names(request)
    is_replaced = _UNSPECIFIED in names or "nccl" in names & _replaced_names()
    return (
        NAME not in names and is_replaced and torch.cuda.is_available() and dist.is_nccl_available()
    )


def _is_within_a_host(arguments: Arguments) -> bool:
    if arguments["group_rank"] is None:  # not a member, but NCCL may need it for a split
        return _names(dist.get_backend()) != {NAME}
    from ._rendezvous import count_hosts

    keys = "store", "group_name", "global_ranks_in_group", "group_rank", "group_size", "timeout"
    return count_hosts(*(arguments[key] for key in keys)) == 1


def _announce(topic: str, message: str, arguments: Arguments) -> None:
    rank = dist.get_rank() if dist.is_initialized() else arguments["group_rank"]
    if rank == 0 and topic not in _announced:
        _announced.add(topic)
        logging.getLogger("smlclient").warning("SML_TORCH_REPLACE: %s.", message)
