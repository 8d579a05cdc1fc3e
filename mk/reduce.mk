# SPDX-License-Identifier: Apache-2.0
# The scalar reference that the kernels' test and the simulator compare results with.

REFERENCE_OBJECT := $(call objects,tests/unit/reference.c)

$(BUILD)/tests/test_reduce: $(REFERENCE_OBJECT)
