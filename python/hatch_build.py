# SPDX-License-Identifier: Apache-2.0
"""Compiles libsmlclient with the project's Makefile and puts it into the wheel."""
# mypy: disable-error-code="import-not-found, misc"

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "libsmlclient.so"


class LibraryHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if shutil.which("make") is None:
            raise RuntimeError("Building smlclient needs make and a C compiler; install them.")
        self._folder = tempfile.TemporaryDirectory(prefix="smlclient-")
        library = Path(self._folder.name, "lib", LIBRARY)
        subprocess.run(
            ["make", "--silent", f"BUILD={self._folder.name}", "SANITIZE=", library],
            env={**os.environ, "MAKEFLAGS": ""},  # those of a make that is building the wheel
            cwd=Path(self.root).parent,
            check=True,
        )
        if version == "editable":
            shutil.copy(library, Path(self.root, "smlclient", LIBRARY))
        else:
            build_data["force_include"][str(library.resolve())] = f"smlclient/{LIBRARY}"

        # ctypes loads the library, so the wheel depends on the CPU but not on Python's ABI.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
