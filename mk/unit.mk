# SPDX-License-Identifier: Apache-2.0
# Each tests/unit/test_NAME.c is a CUnit program. A part adds objects and PART_LIBS to its own.

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))

$(UNIT_TESTS): PART_LIBS += $(DAEMON_LIBS) -lcunit
$(UNIT_TESTS): $(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/obj/libsmld.a
	$(link)

.PHONY: test-unit
test-unit: $(UNIT_TESTS) ## Run the unit tests
	@failed=0; for test in $^; do $$test || failed=1; done; exit $$failed
