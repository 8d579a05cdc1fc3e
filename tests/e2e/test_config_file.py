# SPDX-License-Identifier: Apache-2.0
"""Which files smld reads: the default one, and those of earlier releases."""

import subprocess
from pathlib import Path

import pytest

from harness import BIN


def check_with_etc(etc):
    """In a mount namespace, and with no capability that overrides a file's mode."""
    script = 'mount --bind "$1" /etc && exec setpriv --bounding-set=-all "$2" --check'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", etc, BIN / "smld"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_without_a_file_the_defaults_hold(tmp_path):
    result = check_with_etc(tmp_path)
    assert result.stdout == "The default configuration is valid.\n", result.stderr


@pytest.mark.parametrize(
    ("folder_mode", "cause"),
    [(0o700, "No such file"), (0o600, "Permission denied")],
    ids=["broken-link", "closed-folder"],
)
def test_a_file_out_of_reach_is_an_error(tmp_path, folder_mode, cause):
    folder = tmp_path / "sml"
    folder.mkdir()
    (folder / "smld.conf").symlink_to("unmounted/smld.conf")
    folder.chmod(folder_mode)
    result = check_with_etc(tmp_path)
    folder.chmod(0o700)
    assert result.returncode == 2
    assert f"/etc/sml/smld.conf: {cause}" in result.stderr


def test_every_released_file_is_still_valid():
    released = list(Path(__file__).with_name("released").glob("*.conf"))
    assert released
    for path in released:
        subprocess.run([BIN / "smld", "-c", path, "--check"], check=True)
