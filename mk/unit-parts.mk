# SPDX-License-Identifier: Apache-2.0
# What the unit tests of the kernels and of the configuration link besides the daemon's parts.

$(BUILD)/tests/test_reduce: $(call objects,tests/unit/reference.c)
$(BUILD)/tests/test_config: $(call objects,tests/unit/libconfig_leak.c)
