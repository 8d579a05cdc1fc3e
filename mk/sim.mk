# SPDX-License-Identifier: Apache-2.0
# The simulator: random seeds, and CUnit programs that script one fault at a time.

SIM := $(BUILD)/tests/sml-sim
SIM_ARGS ?= -n 400 -H 32
SIM_TESTS := $(patsubst tests/sim/%.c,$(BUILD)/tests/%,$(wildcard tests/sim/test_*.c))
SIM_PARTS := $(filter-out tests/sim/main.c tests/sim/test_%,$(wildcard tests/sim/*.c)) \
	tests/unit/reference.c
# The simulator is told of each wake-up in place of the kernel.
SIM_WRAPS := -Wl,--wrap=eventfd_write,--wrap=ipc_wake
TEST_SUITES += test-sim

$(SIM) $(SIM_TESTS): PART_LIBS += $(SIM_WRAPS) $(call pkg_libs,$(DAEMON_PACKAGES)) -lcunit -lm
$(SIM): $(call objects,tests/sim/main.c $(SIM_PARTS)) $(DAEMON_ARCHIVE)
	$(link)
$(SIM_TESTS): $(BUILD)/tests/%: $(BUILD)/obj/tests/sim/%.o $(call objects,$(SIM_PARTS)) $(DAEMON_ARCHIVE)
	$(link)

.PHONY: test-sim sim-programs
sim-programs: $(SIM) $(SIM_TESTS)

test-sim: sim-programs ## Run the simulator; SIM_ARGS='-n 10000' runs more seeds, on up to 256 hosts
	@failed=0; for test in $(SIM_TESTS) '$(SIM) $(SIM_ARGS)'; do $$test || failed=1; done; \
		exit $$failed

.PHONY: test-planted-bugs
test-planted-bugs: ## Check that the simulator catches bugs planted in a copy of the daemon
	+@tests/sim/plant-bugs
