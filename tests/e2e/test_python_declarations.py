# SPDX-License-Identifier: Apache-2.0
"""The Python package's copy of sml.h, which the harness uses too, against the header."""

import ctypes
import subprocess

from harness import ROOT
from harness.binding import Dtype, Offload, Op, Wire, declarations

STRUCTS = {"sml_group_opts": declarations.GroupOptions, "sml_call": declarations.Call}
FIELD_NAMES = {"input": "in", "output": "out"}
ENUMERATIONS = {"SML_": [*Dtype, *Op], "SML_WIRE_": Wire, "SML_OFFLOAD_": Offload}
CONSTANTS = """ALLREDUCE REDUCE REDUCE_SCATTER BROADCAST ALLGATHER GATHER SCATTER ALLTOALL ALLTOALLV
    BARRIER SEND RECV DEVICE_CPU DEVICE_CUDA DEVICE_ROCM TOKEN_BYTES ANY_SOURCE"""


def claims():
    """C expressions, each with the value that Python takes it to have."""
    for name, structure in STRUCTS.items():
        yield f"sizeof(struct {name})", ctypes.sizeof(structure)
        for field, _ in structure._fields_:
            member, place = FIELD_NAMES.get(field, field), getattr(structure, field)
            yield f"offsetof(struct {name}, {member})", place.offset
            yield f"sizeof((struct {name}){{0}}.{member})", place.size
    for prefix, members in ENUMERATIONS.items():
        yield from ((prefix + member.name, member.value) for member in members)
    for name in CONSTANTS.split():
        yield f"SML_{name}", getattr(declarations, name)


def test_layouts_and_constants_are_the_headers():
    source = "".join(f'_Static_assert({c} == {value}, "{c}");\n' for c, value in claims())
    header = ROOT / "libsmlclient" / "include" / "sml.h"
    command = ["cc", "-fsyntax-only", "-include", header, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
