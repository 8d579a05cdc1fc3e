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


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_exports_are_the_headers_functions_with_a_version():
    declared = set(re.findall(r"^\w[\w ]* \*?(sml_\w+)\(", HEADER.read_text(), re.M))
    symbols = output("nm", "--dynamic", "--defined-only", "--with-symbol-versions", LIBRARY)
    exported = {line.split()[2] for line in symbols.splitlines() if line.split()[1] != "A"}
    assert exported == {f"{name}@@SML_0.1" for name in declared}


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

    plain["PKG_CONFIG_PATH"] = str(library.parent / "pkgconfig")
    flags = output("pkg-config", "--cflags", "--libs", "smlclient", env=plain).split()
    compiler = ["c++", "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-x", "c++", "-"]
    output(*compiler, *flags, "-o", tmp_path / "program", input=CXX_PROGRAM)
    version = output(tmp_path / "program", env={"LD_LIBRARY_PATH": str(library.parent)})
    assert version == output("pkg-config", "--modversion", "smlclient", env=plain)
