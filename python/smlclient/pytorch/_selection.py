# SPDX-License-Identifier: Apache-2.0
"""Decides which process groups are sml's: those that name it, and those of SML_TORCH_REPLACE.

PyTorch tells a backend neither the string that was asked for nor device_id, and has no way to
substitute one backend for another. Two of its private functions are wrapped for that. Other
backends' groups pass through unchanged.
"""

import functools
import inspect
import logging
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

NAME = "sml"
OLDEST_TORCH = "2.11"
_UNSPECIFIED = "undefined"
_REPLACEABLE = ("gloo", "nccl")

_installed = False
_replaced_default: str | None = None  # what the default group asked for, if it got sml instead
# Keeps rank 0's store server up after destroy_process_group(). Otherwise a faster rank's next
# init_process_group() connects to the old server just before it stops. Other backends would trip
# over their old keys, so this ends when one of them is used.
_kept_store: object = None
_announced: set[str] = set()

Arguments = dict[str, Any]


def install() -> None:
    global _installed  # noqa: PLW0603
    if _installed:
        return
    _installed = True
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
    if torch.__version__ >= OLDEST_TORCH:
        _wrap("_new_process_group_helper", _choose_backend)
        _wrap("_new_group_with_tag", _inherit_request)


def _create(options: Any, _backend_options: object) -> dist.ProcessGroup:
    if torch.__version__ < OLDEST_TORCH:
        raise RuntimeError(f"sml needs PyTorch {OLDEST_TORCH} or later, not {torch.__version__}.")
    from ._process_group import ProcessGroupSml

    return ProcessGroupSml(
        options.store, options.group_rank, options.group_size, options.timeout, options.group_id
    )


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
    replace = _replaces(request, arguments)
    if is_default := not arguments["global_ranks_in_group"]:
        _replaced_default = request if replace else None
    if replace:
        arguments["backend"] = NAME
        what = "with no backend" if request == _UNSPECIFIED else f'for "{request}"'
        _announce("replaced", f"process groups requested {what} run on sml", arguments)

    group, store = create_group(**arguments)
    if _names(arguments["backend"]) != {NAME}:
        _kept_store = None
    elif isinstance(group, dist.ProcessGroup):
        group.bound_device_id = arguments.get("device_id")
        if is_default and group.size() > 1:
            _kept_store = store
    return group, store


def _names(request: str) -> set[str]:
    """The backends in a string such as "gloo" or "cpu:gloo,cuda:nccl"."""
    return {part.rpartition(":")[2] for part in request.lower().split(",")}


def _replaced_names() -> set[str]:
    setting = os.environ.get("SML_TORCH_REPLACE", "")
    names = {name.strip().lower() for name in setting.split(",")} - {""}
    if not names.issubset(_REPLACEABLE):
        raise ValueError(f"SML_TORCH_REPLACE is {setting!r}; set it to gloo, nccl or gloo,nccl.")
    return names


def _replaces(request: str, arguments: Arguments) -> bool:
    replaced, names = _replaced_names(), _names(request)
    if replaced:
        replaced.add(_UNSPECIFIED)
    if names == {NAME} or names.isdisjoint({NAME, *replaced}):
        return False
    if others := sorted(names - {NAME, *replaced}):
        raise ValueError(
            f'sml cannot share a process group with {" and ".join(others)}, as "{request}" asks. '
            'Use "sml" for all devices, list every backend of that string in SML_TORCH_REPLACE, '
            "or make one group for each backend with new_group()."
        )
    if NAME not in names and names & {"nccl", _UNSPECIFIED} and _stays_on_nccl(arguments):
        _announce("kept", "CUDA groups within one host stay on NCCL", arguments)
        return False
    return True


def _stays_on_nccl(arguments: Arguments) -> bool:
    """NCCL has NVLink within a host, and sml does not."""
    if not (torch.cuda.is_available() and dist.is_nccl_available()):
        return False
    if arguments["group_rank"] is None:  # not a member, but NCCL may need it for a split
        return _names(dist.get_backend()) != {NAME}
    from ._rendezvous import count_hosts

    keys = "store", "group_name", "group_rank", "group_size", "timeout"
    return count_hosts(*(arguments[key] for key in keys)) == 1


def _announce(topic: str, message: str, arguments: Arguments) -> None:
    rank = dist.get_rank() if dist.is_initialized() else arguments["group_rank"]
    if rank == 0 and topic not in _announced:
        _announced.add(topic)
        logging.getLogger("smlclient").warning("SML_TORCH_REPLACE: %s.", message)
