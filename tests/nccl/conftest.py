# SPDX-License-Identifier: Apache-2.0
"""Stock NCCL with the plugin, on one real GPU that all ranks share."""

pytest_plugins = ["e2e.conftest"]
