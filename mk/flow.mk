# SPDX-License-Identifier: Apache-2.0
# What the port's tests need: a program that uses the port alone, and the driver doubles.

$(BUILD)/obj/tests/flow/%.o $(BUILD)/obj/tests/unit/test_port.o: PART_CFLAGS += $(DPDK_CFLAGS)

$(BUILD)/tests/port-echo: PART_LIBS += $(DAEMON_LIBS)
$(BUILD)/tests/port-echo: $(call objects,tests/flow/echo.c) $(DAEMON_ARCHIVE)
	$(link)

$(BUILD)/tests/nic-double.so: private PART_LIBS = -shared $(call pkg_libs,libdpdk) -ldl
$(BUILD)/tests/nic-double.so: $(call objects,$(wildcard tests/flow/double_*.c))
	$(link)

test-e2e: $(BUILD)/tests/port-echo $(BUILD)/tests/nic-double.so
