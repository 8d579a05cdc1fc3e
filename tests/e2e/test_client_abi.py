# SPDX-License-Identifier: Apache-2.0
"""What programs that link the library depend on."""

import os
import re
import subprocess

from harness import BUILD, LIBRARY, ROOT

HEADER = ROOT / "libsmlclient" / "include" / "sml.h"
OLDEST_GLIBC = (2, 28)
CXX_PROGRAM = """
#include <cstdio>
#include <sml.h>
sml_group_opts opts = SML_GROUP_OPTS_INIT;
int main() { return std::puts(sml_version()) < opts.size; }
"""


# Programs have these compiled in. A release may add to them, and change none.
ENUMERATORS = [
    "F32 F64 F16 BF16 I8 U8 I32 I64",
    "SUM AVG MIN MAX PROD AND OR XOR",
    "WIRE_DEFAULT WIRE_EXACT WIRE_BF16 WIRE_INT8",
    "OFFLOAD_DEFAULT OFFLOAD_OFF OFFLOAD_TRY OFFLOAD_REQUIRE",
    "DEVICE_AUTO DEVICE_CPU DEVICE_CUDA DEVICE_ROCM",
    (
        "ALLREDUCE REDUCE REDUCE_SCATTER BROADCAST ALLGATHER GATHER SCATTER ALLTOALL ALLTOALLV "
        "BARRIER SEND RECV"
    ),
]
OFFSETS = {
    "sml_group_opts": "struct_size=0 name=8 rank=16 size=20 rendezvous=24 token=32 timeout_ms=40 "
    "wire=44 aggregators=48 switchml=52",
    "sml_call": "struct_size=0 collective=8 dtype=12 op=16 wire=20 root=24 tag=28 in=32 out=40 "
    "count=48 in_counts=56 in_offsets=64 out_counts=72 out_offsets=80 received=88 device=96 "
    "stream=104 source=112",
}


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_exports_are_the_headers_functions_with_a_version():
    declared = set(re.findall(r"^\w[\w ]* \*?(sml_\w+)\(", HEADER.read_text(), re.M))
    symbols = output("nm", "--dynamic", "--defined-only", "--with-symbol-versions", LIBRARY)
    exported = {line.split()[2] for line in symbols.splitlines() if line.split()[1] != "A"}
    assert exported == {f"{name}@@SML_0.1" for name in declared}


def test_released_values_and_layouts_stay():
    facts = ["sizeof(struct sml_token) == 128", "SML_ANY_SOURCE == INT32_MIN"]
    for names in ENUMERATORS:
        facts += [f"SML_{name} == {value}" for value, name in enumerate(names.split())]
    for struct, fields in OFFSETS.items():
        facts += [f"offsetof(struct {struct}, {at.replace('=', ') == ')}" for at in fields.split()]
    program = "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    output("cc", "-fsyntax-only", "-include", HEADER, "-x", "c", "-", input=program)


def test_a_plain_build_needs_only_an_old_glibc_and_serves_cxx(tmp_path):
    """Built afresh, as the wheel is: without pkg-config, and without any sanitizer."""
    plain = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME")}
    build = ["make", "-j2", f"BUILD={tmp_path}", "PKG_CONFIG=false", "CFLAGS=-O1", "client"]
    output(*build, cwd=ROOT, env=plain)
    library = tmp_path / LIBRARY.relative_to(BUILD)
    dynamic = output("readelf", "--dynamic", "--version-info", library)
    assert "soname: [libsmlclient.so.0]" in dynamic
    for needed in re.findall(r"Shared library: \[(.*)\]", dynamic):
        assert re.match(r"(libc|libdl|libpthread|ld-linux.*)\.so", needed)
    versions = [tuple(map(int, found)) for found in re.findall(r"GLIBC_(\d+)\.(\d+)", dynamic)]
    assert max(versions) <= OLDEST_GLIBC
    imports = output("nm", "--dynamic", "--undefined-only", library)
    assert not re.search(r" (_?exit|abort|signal|sigaction|puts|perror|stderr|stdout)@", imports)
    # Built on glibc 2.38 or newer, these would need that release.
    assert not re.search(r"(strtou?ll?|scanf)@", imports)

    plain["PKG_CONFIG_PATH"] = str(library.parent / "pkgconfig")
    flags = output("pkg-config", "--cflags", "--libs", "smlclient", env=plain).split()
    compiler = ["c++", "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-x", "c++", "-"]
    output(*compiler, *flags, "-o", tmp_path / "program", input=CXX_PROGRAM)
    version = output(tmp_path / "program", env={"LD_LIBRARY_PATH": str(library.parent)})
    assert version == output("pkg-config", "--modversion", "smlclient", env=plain)
