# SPDX-License-Identifier: Apache-2.0
"""The tests here start jobs whose ranks run in the PyTorch environments under $TORCH_ENVS."""

pytest_plugins = ["e2e.conftest"]
