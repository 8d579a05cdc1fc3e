# SPDX-License-Identifier: Apache-2.0
"""Puts the bundle of mk/wheel.mk into the wheel: the libraries and, where they can be built, the
daemon and the tools. $SML_BUNDLE names one that is built already."""
# mypy: disable-error-code="import-not-found, misc"

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="smlclient-")
        bundle = Path(os.environ.get("SML_BUNDLE") or self._build_bundle())
        programs = list(bundle.glob("bin/*"))

        for path in [*bundle.glob("*.so"), *programs]:
            place = Path("smlclient", path.relative_to(bundle))
            if version == "editable":
                Path(self.root, place).parent.mkdir(exist_ok=True)
                shutil.copy(path, self.root / place)
            else:
                build_data["force_include"][str(path)] = str(place)
        for program in programs:
            script = Path(self._folder.name, program.name)
            shutil.copy(Path(self.root, "run_program.py"), script)
            script.chmod(0o755)
            build_data["shared_scripts"][str(script)] = program.name
        licenses = f"smlclient-{self.metadata.version}.dist-info/licenses"
        for path in bundle.glob("licenses/*"):
            build_data["force_include"][str(path)] = f"{licenses}/{path.name}"

        # ctypes loads the library, so the wheel depends on the CPU but not on Python's ABI.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()

    def _build_bundle(self) -> Path:
        if shutil.which("make") is None:
            raise RuntimeError("Building smlclient needs make and a C compiler; install them.")
        has_daemon = self._make("bundle-possible").returncode == 0
        if not has_daemon:
            self.app.display_warning("Building smlclient without the daemon and the tools.")
        self._make("bundle" if has_daemon else "bundle-client").check_returncode()
        return Path(self._folder.name, "bundle")

    def _make(self, target: str) -> "subprocess.CompletedProcess[bytes]":
        jobs = len(os.sched_getaffinity(0))
        return subprocess.run(
            ["make", "--silent", f"-j{jobs}", f"BUILD={self._folder.name}", "SANITIZE=", target],
            env={**os.environ, "MAKEFLAGS": ""},  # those of a make that is running pip
            cwd=Path(self.root).parent,
            check=False,
        )
