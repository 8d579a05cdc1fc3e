# SPDX-License-Identifier: Apache-2.0
"""NCCL's own interface, in the release that pip installed and those in $NCCL_LIBRARIES."""

import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_void_p
from importlib.metadata import distributions

import numpy as np
import pytest

from harness.cuda import Gpu
from harness.ranks import run_ranks
from hosts import TIMEOUT_SECONDS, become_host, carried, share

I32, SUM = 2, 0
FIRST_TO_SHARE_A_GPU = 23000
FIRST_WITH_WINDOWS = 22000
NVSWITCH = """<system version="1"><cpu numaid="0"><pci busid="{}"><gpu>
<nvlink target="0000:ff:00.0" count="18" tclass="0x068000"/></gpu></pci></cpu></system>"""

INSTALLED = [
    str(f.locate())
    for p in distributions()
    if "nccl" in p.name
    for f in p.files or ()
    if f.name == "libnccl.so.2"
]

pytestmark = pytest.mark.parametrize(
    "library", INSTALLED + os.environ.get("NCCL_LIBRARIES", "").split()
)


class Id(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_byte * 128),)


def version_of(library):
    version = c_int()
    ctypes.CDLL(library).ncclGetVersion(byref(version))
    return version.value


class Communicator:
    def __init__(self, rank, gpu, library, path):
        self.rank, self.gpu, self._library = rank, gpu, ctypes.CDLL(library)
        self._library.ncclGetLastError.restype = ctypes.c_char_p
        self.handle = c_void_p()
        unique = share(rank, path, self._create_id)
        self.call("CommInitRank", byref(self.handle), rank.size, unique, rank.index)

    def _create_id(self):
        self.call("GetUniqueId", byref(made := Id()))
        return made

    def call(self, name, *arguments):
        assert self._library[f"nccl{name}"](*arguments) == 0, self._library.ncclGetLastError(None)

    def check(self, name, source, expected, count, *arguments):
        buffers = [c_void_p(self.gpu.upload(a)) for a in (source, np.zeros_like(expected))]
        self.call(name, *buffers, c_size_t(count), I32, *arguments, self.handle, None)
        result = self.gpu.download(buffers[1].value, len(expected), np.int32)
        assert np.array_equal(result, expected), (name, count)

    def check_collectives(self, count):
        index, size = self.rank.index, self.rank.size
        rows = np.random.default_rng(count).integers(0, 1 << 20, (size, size, count), np.int32)
        total = rows.sum(axis=0, dtype=np.int32)
        self.check("AllReduce", rows[index].ravel(), total.ravel(), size * count, SUM)
        self.check("AllGather", rows[index, 0], rows[:, 0].ravel(), count)
        self.check("ReduceScatter", rows[index].ravel(), total[index], count, SUM)


def use_nccl(rank, library, folder):
    become_host()
    gpu = Gpu()
    for turn in range(2):
        communicator = Communicator(rank, gpu, library, folder / f"id{turn}")
        with carried("bytes", 8 << 20), carried("transfer_bytes", 4 << 20):
            for count in (1, 1001, 1 << 20):
                communicator.check_collectives(count)
        communicator.call("CommDestroy", communicator.handle)


def test_collectives_are_right_before_and_after_a_new_start(make_cluster, tmp_path, library):
    run_ranks(make_cluster(lcores=2), use_nccl, library, tmp_path, timeout=TIMEOUT_SECONDS)


def test_the_private_daemon_serves_it(make_cluster, tmp_path, library):
    run_ranks(make_cluster(daemon="private"), use_nccl, library, tmp_path, timeout=TIMEOUT_SECONDS)


def test_two_hosts_of_two_ranks(make_cluster, tmp_path, library):
    if version_of(library) < FIRST_TO_SHARE_A_GPU:
        pytest.skip("this NCCL refuses two ranks of a host on one GPU")
    cluster, env = make_cluster(ranks=2), {"NCCL_MULTI_RANK_GPU_ENABLE": "1"}
    run_ranks(cluster, use_nccl, library, tmp_path, env=env, timeout=TIMEOUT_SECONDS)


def use_windows(rank, library, folder):
    become_host()
    gpu, bus = Gpu(), ctypes.create_string_buffer(32)
    gpu.call("cuDeviceGetPCIBusId", bus, len(bus), 0)
    topology = folder / f"topology{rank.index}.xml"
    topology.write_text(NVSWITCH.format(bus.value.decode().lower()))
    os.environ.update(NCCL_TOPO_FILE=str(topology), NCCL_ALGO="CollnetDirect")
    communicator = Communicator(rank, gpu, library, folder / "id")
    with carried("bytes", 3 * (8 << 20)):
        for count in (1, 1001, 100_003, 1 << 20):
            communicator.check_collectives(count)


def test_behind_an_nvswitch_the_collnet_also_gathers_and_scatters(make_cluster, tmp_path, library):
    if version_of(library) < FIRST_WITH_WINDOWS:
        pytest.skip("this NCCL gives a CollNet only all-reduces")
    run_ranks(make_cluster(), use_windows, library, tmp_path, timeout=TIMEOUT_SECONDS)
