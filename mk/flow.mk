# SPDX-License-Identifier: Apache-2.0
# What the port's tests need: a program that uses the port alone, and the driver doubles.

$(BUILD)/obj/tests/flow/%.o: PART_CFLAGS += $(DPDK_CFLAGS)

$(BUILD)/tests/port-echo: PART_LIBS += $(DAEMON_LIBS)
$(BUILD)/tests/port-echo: $(call objects,tests/flow/echo.c) $(DAEMON_ARCHIVE)
	$(link)
