# SPDX-License-Identifier: Apache-2.0
# What some unit tests link besides the daemon's parts.

$(BUILD)/tests/test_reduce: $(call objects,tests/unit/reference.c)
$(BUILD)/tests/test_config: $(call objects,tests/unit/libconfig_leak.c)
$(BUILD)/tests/test_congestion: PART_LIBS += -lm
$(BUILD)/tests/test_congestion: $(call objects,tests/sim/events.c)
$(call objects,tests/unit/test_memif_ring.c): PART_CFLAGS += $(DPDK_CFLAGS)
