# SPDX-License-Identifier: Apache-2.0
# smlctl. Each command is a file under tools/smlctl/ that registers itself.

SMLCTL_SOURCES := $(wildcard tools/smlctl/*.c tools/smlctl/*/*.c) ipc/socket.c

all: $(BUILD)/bin/smlctl

$(BUILD)/bin/smlctl: PART_LIBS += $(call pkg_libs,jansson libconfig libsodium) -lm
$(BUILD)/bin/smlctl: $(call objects,$(SMLCTL_SOURCES))
	$(link)

TEST_SUITES += test-smlctl

.PHONY: test-smlctl
test-smlctl: all ## Test set-up and doctor on a fake host, and the installed files
	$(call pytest,loadfile) tests/smlctl $(PYTEST_ARGS)
