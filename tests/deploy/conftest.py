# SPDX-License-Identifier: Apache-2.0
"""The tests here install sml as users do, and take the clusters from the end-to-end tests."""

pytest_plugins = ["e2e.conftest"]
