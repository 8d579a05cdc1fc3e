# SPDX-License-Identifier: Apache-2.0
# smld, and the archive of its parts that the unit tests link.

# pkg-config's names, not Debian's.
DAEMON_PACKAGES := libconfig jansson libevent libsodium libgcrypt libnghttp2 libsystemd
DAEMON_LIBS = $(call pkg_libs,libdpdk $(DAEMON_PACKAGES)) -lrte_bus_vdev -lm
DPDK_CFLAGS = $(call pkg_cflags,libdpdk) -DALLOW_EXPERIMENTAL_API
DAEMON_SOURCES := $(filter-out daemon/main.c,$(wildcard ipc/*.c daemon/*.c daemon/*/*.c \
	daemon/*/*/*.c))
DAEMON_ARCHIVE := $(BUILD)/obj/libsmld.a

$(BUILD)/obj/daemon/flow/%.o $(BUILD)/obj/daemon/lcore/%.o: PART_CFLAGS += $(DPDK_CFLAGS)

$(DAEMON_ARCHIVE): $(call objects,$(DAEMON_SOURCES))
	@rm -f $@
	@$(AR) qcs $@ $^

all: $(BUILD)/bin/smld
$(BUILD)/bin/smld: private PART_LIBS = $(DAEMON_LIBS)
$(BUILD)/bin/smld: $(call objects,daemon/main.c) $(DAEMON_ARCHIVE)
	$(link)
