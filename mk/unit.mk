# SPDX-License-Identifier: Apache-2.0
# Each tests/unit/test_NAME.c is a CUnit program. A part adds objects and PART_LIBS to its own.

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))

$(UNIT_TESTS): PART_LIBS += $(DAEMON_LIBS) -lcunit
$(UNIT_TESTS): $(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(DAEMON_ARCHIVE)
	$(link)

$(BUILD)/tests/test_reduce: $(call objects,tests/unit/reference.c)
$(BUILD)/tests/test_config: $(call objects,tests/unit/libconfig_leak.c)
$(BUILD)/tests/test_congestion: $(call objects,tests/sim/events.c)
$(call objects,tests/unit/test_memif_ring.c): PART_CFLAGS += $(DPDK_CFLAGS)

.PHONY: test-unit
test-unit: $(UNIT_TESTS) ## Run the unit tests
	@failed=0; for test in $^; do $$test || failed=1; done; exit $$failed
