# SPDX-License-Identifier: Apache-2.0
"""The programs that smlctl runs, acting on a FakeHost. Each returns its output or raises."""

import ipaddress
import os
import subprocess

from fake_host import BUILD, address

WORDS = {"via": "gateway", "proto": "protocol", "src": "prefsrc", "valid_lft": "valid_life_time"}


def fields(words):
    pairs = zip(words[::2], words[1::2], strict=True)
    numbers = ("metric", "mtu", "valid_lft")
    return {WORDS.get(key, key): int(value) if key in numbers else value for key, value in pairs}


def ip(host, *words):
    interfaces, routes = host.interfaces, host.routes
    match words:
        case ["-json", "address", "show"]:
            return list(interfaces.values())
        case ["-json", family, "route", "show", "table", "all"]:
            return [route for number, route in routes if f"-{number}" == family]
        case ["-json", "route", "get", peer]:
            return [
                route
                for _, route in routes
                if route["dst"] != "default"
                and ipaddress.ip_address(peer) in ipaddress.ip_network(route["dst"])
            ]
        case ["link", "set", "dev", name, "up" | "down" as state]:
            interfaces[name]["flags"] = ["UP", "LOWER_UP"] if state == "up" else []
        case ["link", "set", "dev", name, "vf", "0", "mac" | "trust", _]:
            assert name in interfaces
        case ["link", "set", "dev", name, *rest]:
            interfaces[name].update(fields(rest))
        case ["address", "replace", text, "dev", name, *rest]:
            entry = address(text, **fields(rest))
            if entry.pop("preferred_lft", None):
                entry["dynamic"] = True
            interfaces[name]["addr_info"].append(entry)
        case [family, "route", "append", destination, "dev", name, *rest]:
            assert "UP" in interfaces[name]["flags"]
            host.add_route(destination, name, -int(family), **fields(rest))
        case _:
            raise ValueError(words)
    return ""


def systemctl(host, verb, *words):
    if verb == "daemon-reload":
        return ""
    unit = host.unit(words[-1].removesuffix(".service"))
    if verb == "show":
        return unit.get(words[2], "") + "\n"
    key, value = {
        "enable": ("UnitFileState", "enabled"),
        "disable": ("UnitFileState", "disabled"),
        "restart": ("ActiveState", "active"),
        "stop": ("ActiveState", "inactive"),
    }[verb]
    unit[key] = value
    return ""


def modprobe(host, module):
    host.write(f"/sys/module/{module}/refcnt", 0)
    if module == "vfio":
        host.write("/sys/module/vfio/parameters/enable_unsafe_noiommu_mode", "N\n")
    return ""


def devbind(host, force, action, pci):
    assert force == "--force"
    host.bind(pci, action.partition("=")[2])
    return ""


def smld(host, *words):
    """The real one, so that every file that set-up writes meets the daemon's own checks."""
    assert words[0] == "--check"
    result = subprocess.run(
        [BUILD / "bin/smld", *words], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise ValueError(result.stderr)
    return ""


PROGRAMS = {
    "smld": smld,
    "ip": ip,
    "systemctl": systemctl,
    "modprobe": modprobe,
    "dpdk-devbind.py": devbind,
    "ss": lambda host, *_: host.sockets,
    "udevadm": lambda *_: "",
    "journalctl": lambda *_: "the port has no receive queue\n",
    "getent": lambda host, *_: f"{host.host_address}  STREAM node1\n",
    # A user that owns none of the test's files, but is in their group.
    "id": lambda host, option, *_: f"{os.getuid() + 1 if option == '-u' else os.getgid()}\n",
}
