# SPDX-License-Identifier: Apache-2.0
"""Writes settings in libconfig's syntax."""

from typing import Any

from .spec import ClusterError, Settings


def render(settings: Settings) -> str:
    """Dotted keys become groups. A value of None leaves its key out."""
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        if value is None:
            continue
        *groups, name = key.split(".")
        node = tree
        for group in groups:
            node = node.setdefault(group, {})
            if not isinstance(node, dict):
                raise ClusterError(f"cannot set {key}, because {group} is not a group of settings")
        node[name] = value
    return "".join(f"{_setting(name, value)}\n" for name, value in tree.items())


def _setting(name: str, value: Any) -> str:
    return f"{name} = {_value(value)};"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + " ".join(_setting(*item) for item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return repr(value)
    escaped = (f"\\x{ord(c):02x}" if c in '"\\' or c < " " else c for c in str(value))
    return '"' + "".join(escaped) + '"'
