# SPDX-License-Identifier: Apache-2.0
# The protocol simulator.

SIM := $(BUILD)/tests/sml-sim
SIM_ARGS ?= -n 400 -H 64
TEST_SUITES += test-sim

$(SIM): PART_LIBS += -lm
$(SIM): $(call objects,$(wildcard tests/sim/*.c) tests/unit/reference.c) $(BUILD)/obj/libsmld.a
	$(link)

.PHONY: test-sim
test-sim: $(SIM) ## Run the simulator; SIM_ARGS='-n 10000' runs more seeds, on up to 256 hosts
	$(SIM) $(SIM_ARGS)

.PHONY: test-planted-bugs
test-planted-bugs: ## Check that the simulator catches bugs planted in a copy of the protocol
	+@tests/sim/plant-bugs
