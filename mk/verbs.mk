# SPDX-License-Identifier: Apache-2.0
# RDMA. smld needs only libibverbs's header to build, and the tests put a double in front of it.

BUILD_PACKAGES += libibverbs-dev
VERBS_DOUBLE := $(call objects,$(wildcard tests/verbs/double_*.c))

$(BUILD)/tests/test_verbs: private PART_LIBS += -rdynamic
$(BUILD)/tests/test_verbs: $(VERBS_DOUBLE)

$(BUILD)/tests/verbs-double.so: private PART_LIBS = -shared
$(BUILD)/tests/verbs-double.so: $(VERBS_DOUBLE)
	$(link)

test-e2e: $(BUILD)/tests/verbs-double.so
