# SPDX-License-Identifier: Apache-2.0
# What the port's tests need: a program that uses the port alone, and the driver doubles.

$(BUILD)/obj/tests/flow/%.o $(call objects,tests/unit/test_port_start.c): PART_CFLAGS += $(DPDK_CFLAGS)

$(BUILD)/tests/port-echo: PART_LIBS += $(DAEMON_LIBS)
$(BUILD)/tests/port-echo: $(call objects,tests/flow/echo.c) $(DAEMON_ARCHIVE)
	$(link)

$(BUILD)/tests/nic-double.so: private PART_LIBS = -shared $(call pkg_libs,libdpdk) -ldl
$(BUILD)/tests/nic-double.so: $(call objects,$(wildcard tests/flow/double_*.c))
	$(link)

test-e2e: $(BUILD)/tests/port-echo $(BUILD)/tests/nic-double.so

# On sockets the kernel owns the addresses, so the tests of conflicts between ports do not apply.
.PHONY: test-udp
test-udp: all $(BUILD)/tests/tamper.so ## Run the tests of collectives and faults on UDP sockets
	SML_TEST_LINK=udp $(PYTEST) -k 'not duplicate_address and not second_claim' $(PYTEST_ARGS) \
		tests/e2e/test_collectives.py tests/e2e/test_send_receive.py \
		tests/e2e/test_recovery.py tests/e2e/test_faults_*.py

# A build of its own for each release. The programs find that release's libraries by their RPATH.
.PHONY: test-dpdk test-ports
test-dpdk: ## Build and run the ports' tests on the DPDK installed in DPDK=PREFIX
	@file=$$(find $(or $(DPDK),$(error Name a prefix, as in DPDK=/opt/dpdk)) -name libdpdk.pc | head -n 1); \
	[ -n "$$file" ] || { echo "There is no libdpdk.pc under $(DPDK)." >&2; exit 1; }; \
	export PKG_CONFIG_PATH=$$(realpath "$$(dirname "$$file")")$${PKG_CONFIG_PATH:+:$$PKG_CONFIG_PATH}; \
	$(MAKE) --no-print-directory test-ports BUILD=$(BUILD)/dpdk-$$($(PKG_CONFIG) --modversion libdpdk) \
		LDFLAGS="$(LDFLAGS) -Wl,--disable-new-dtags,-rpath,$$($(PKG_CONFIG) --variable=libdir libdpdk)"

PORT_UNIT_TESTS := $(addprefix $(BUILD)/tests/test_,port port_start transports udp)
test-ports: all $(PORT_UNIT_TESTS) $(BUILD)/tests/port-echo $(BUILD)/tests/nic-double.so
	@set -e; for test in $(PORT_UNIT_TESTS); do $$test; done
	$(PYTEST) $(addprefix tests/e2e/test_,memif.py port.py steering.py) $(PYTEST_ARGS)
