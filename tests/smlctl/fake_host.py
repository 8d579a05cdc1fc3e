# SPDX-License-Identifier: Apache-2.0
"""A folder that stands for a host, as $SMLCTL_ROOT: its sysfs, its network and its systemd."""

import copy
import json
import os
import shutil
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / os.environ.get("BUILD", "build")
CONFIG = "/etc/sml/smld.conf"
SPARE = "0000:81:00.0"
ICE_PACKAGE = "/lib/firmware/intel/ice/ddp/ice.pkg"
POOL = "hugepages/hugepages-2048kB"
DEFAULT_PROPERTIES = {
    "LoadState": "loaded",
    "ActiveState": "inactive",
    "UnitFileState": "disabled",
    "User": "smld",
    "LimitMEMLOCKSoft": "infinity",
}


def address(text, **fields):
    local, bits = text.split("/")
    family = "inet6" if ":" in local else "inet"
    return {"family": family, "local": local, "prefixlen": int(bits), "scope": "global", **fields}


class FakeHost:
    """Two NUMA nodes of four two-thread cores, eth0 for logins, and eth1 to spare."""

    def __init__(self, root):
        self.root = Path(root)
        self.cards = {}
        self.interfaces = {}  # as ip(8) prints them
        self.routes = []  # pairs of a family and what ip(8) prints
        self.units = {}
        self.sockets = ""  # what ss(8) prints
        self.host_address = "10.0.0.1"
        self._furnish()

    def path(self, path):
        return self.root / path.lstrip("/")

    def write(self, path, text):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_bytes(str(text).encode())

    def read(self, path):
        return self.path(path).read_bytes().decode()

    def link(self, path, target):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).unlink(missing_ok=True)
        self.path(path).symlink_to(self.path(target))

    def _furnish(self):
        self.write(CONFIG, (SOURCE / "conf/smld.conf").read_text())
        self.write(ICE_PACKAGE, "")
        self.write("/proc/net/if_inet6", "")
        self.write("/proc/sys/kernel/hostname", "node1\n")
        self.write("/sys/devices/system/cpu/online", "0-15\n")
        for cpu in range(16):
            siblings = f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
            self.write(siblings, f"{cpu & ~1}-{cpu | 1}\n")
        for node, cpus in enumerate(["0-7", "8-15"]):
            self.write(f"/sys/devices/system/node/node{node}/cpulist", cpus)
            self.set_hugepages(node, 10)
        self.add_card("0000:01:00.0", "eth0", "10.0.0.1/24", node=0)
        self.add_route("default", "eth0", gateway="10.0.0.254")
        self.add_card(SPARE, "eth1", "10.1.0.1/24", node=1, mtu=9000)

    def set_hugepages(self, node, pages):
        for counter in ("nr_hugepages", "free_hugepages"):
            self.write(f"/sys/devices/system/node/node{node}/{POOL}/{counter}", f"{pages}\n")

    def hugepages(self, node):
        return int(self.read(f"/sys/devices/system/node/node{node}/{POOL}/nr_hugepages") or 0)

    def add_card(self, pci, name, ip=None, *, node=1, mtu=1500, driver="ice", vendor="0x8086"):
        folder = f"/sys/bus/pci/devices/{pci}"
        number = len(self.cards)
        self.cards[pci] = {"name": name, "mac": f"3c:fd:fe:00:00:0{number}"}
        attributes = {"class": "0x020000", "vendor": vendor, "device": "0x1592", "numa_node": node}
        for attribute, value in attributes.items():
            self.write(f"{folder}/{attribute}", f"{value}\n")
        self.write(f"/sys/kernel/iommu_groups/{number}/devices/{pci}", "")
        self.link(f"{folder}/iommu_group", f"/sys/kernel/iommu_groups/{number}")
        self.bind(pci, driver)
        if name in self.interfaces:
            self.interfaces[name].update(
                mtu=mtu, flags=["UP", "LOWER_UP"], addr_info=[address(ip)] if ip else []
            )
            self.write(f"/sys/class/net/{name}/mtu", mtu)

    def add_interface(self, name, mac="02:00:00:00:00:01", lower=None, ip=None):
        self.interfaces[name] = {
            "ifname": name,
            "address": mac,
            "mtu": 1500,
            "flags": ["UP", "LOWER_UP"] if lower else [],
            "addr_info": [address(ip)] if ip else [],
        }
        for attribute, value in {"mtu": 1500, "flags": "0x1003", "carrier": 1}.items():
            self.write(f"/sys/class/net/{name}/{attribute}", value)
        if lower:
            self.link(f"/sys/class/net/{lower}/upper_{name}", f"/sys/class/net/{name}")

    def add_synthetic_interface(self, name, lower, ip=None):
        """As on Azure, where the address is on Hyper-V's interface and the card is beneath it."""
        self.add_interface(name, lower=lower, ip=ip)
        self.link(f"/sys/class/net/{name}/device/driver", "/sys/bus/vmbus/drivers/hv_netvsc")

    def add_route(self, destination, device, family=4, **fields):
        self.routes.append([family, {"dst": destination, "dev": device, **fields}])

    def bind(self, pci, driver):
        """As in the kernel, an interface vanishes with its driver and comes back bare."""
        folder = f"/sys/bus/pci/devices/{pci}"
        card = self.cards[pci]
        name = card["name"]
        if self.path(f"{folder}/net").exists():
            shutil.rmtree(self.path(f"{folder}/net"))
            shutil.rmtree(self.path(f"/sys/class/net/{name}"))
            del self.interfaces[name]
            self.routes = [r for r in self.routes if r[1].get("dev") != name]
        self.path(f"{folder}/driver").unlink(missing_ok=True)
        if driver:
            self.write(f"/sys/bus/pci/drivers/{driver}/bind", "")
            self.link(f"{folder}/driver", f"/sys/bus/pci/drivers/{driver}")
        if driver and driver not in ("vfio-pci", "igb_uio", "uio_pci_generic"):
            self.add_interface(name, card["mac"])
            self.write(f"{folder}/net/{name}/uevent", "")
            self.link(f"/sys/class/net/{name}/device", folder)

    def driver(self, pci):
        link = self.path(f"/sys/bus/pci/devices/{pci}/driver")
        return Path(os.readlink(link)).name if link.is_symlink() else None

    def unit(self, name="smld"):
        return self.units.setdefault(f"{name}.service", dict(DEFAULT_PROPERTIES))

    def offer_vfs(self, pci):
        for attribute, value in {"sriov_totalvfs": 8, "sriov_numvfs": 0, "sriov_offset": 8}.items():
            self.write(f"/sys/bus/pci/devices/{pci}/{attribute}", f"{value}\n")

    def follow_vf_counts(self):
        """A card's first virtual function is not where sriov_offset said while there was none."""
        for pci in list(self.cards):
            folder = f"/sys/bus/pci/devices/{pci}"
            if not self.path(f"{folder}/sriov_numvfs").exists():
                continue
            vf, link = pci.replace("00.0", "02.0"), self.path(f"{folder}/virtfn0")
            count = int(self.read(f"{folder}/sriov_numvfs"))
            if count and not link.exists():
                self.add_card(vf, f"{self.cards[pci]['name']}v0", driver="iavf")
                self.link(f"{folder}/virtfn0", f"/sys/bus/pci/devices/{vf}")
            elif not count and link.exists():
                self.bind(vf, None)
                del self.cards[vf]
                link.unlink()
                shutil.rmtree(self.path(f"/sys/bus/pci/devices/{vf}"))

    def remove_iommu(self):
        for pci in self.cards:
            self.path(f"/sys/bus/pci/devices/{pci}/iommu_group").unlink()

    def reboot(self):
        shutil.rmtree(self.path("/run"))
        self.set_hugepages(1, 10)
        self.bind(SPARE, "ice")

    def snapshot(self):
        """All that set-up may change and teardown must restore."""
        files = [file for name in ("etc", "var") for file in self.path(name).rglob("*")]
        return copy.deepcopy(
            {
                "files": {file: file.read_bytes() for file in files if file.is_file()},
                "drivers": {pci: self.driver(pci) for pci in self.cards},
                "interfaces": self.interfaces,
                "routes": sorted(json.dumps(route, sort_keys=True) for route in self.routes),
                "units": {n: unit for n, unit in self.units.items() if unit != DEFAULT_PROPERTIES},
                "hugepages": [self.hugepages(0), self.hugepages(1)],
            }
        )
