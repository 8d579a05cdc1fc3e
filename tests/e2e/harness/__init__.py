# SPDX-License-Identifier: Apache-2.0
"""What end-to-end tests share. Rank processes import it too."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / os.environ.get("BUILD", "build")
BIN = BUILD / "bin"
LIBRARY = BUILD / "lib" / "libsmlclient.so"
