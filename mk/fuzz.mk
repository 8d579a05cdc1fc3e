# SPDX-License-Identifier: Apache-2.0
# libFuzzer targets. The corpus is kept in $(BUILD)/fuzz, and so is an input that fails. Once
# its bug is fixed, keep that input in tests/fuzz/found/NAME.

FUZZ_PACKAGES := clang libclang-rt-dev
CI_PACKAGES += $(FUZZ_PACKAGES)

ALL_FUZZERS := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZERS ?= $(ALL_FUZZERS)
FUZZ_SECONDS ?= 300
FUZZ_LIMIT = -max_total_time=$(FUZZ_SECONDS)

.PHONY: fuzz test-fuzz run-fuzzers
fuzz: ## Fuzz each parser for FUZZ_SECONDS (300); FUZZERS='packets rings' picks some
test-fuzz: ## Run each fuzzer on a few thousand inputs
test-fuzz: FUZZ_LIMIT = -seed=1 -runs=3000
fuzz test-fuzz:
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(FUZZ_PACKAGES))
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD)/fuzz CC=clang \
		CFLAGS='-O1 -g -Wno-unknown-warning-option' \
		SANITIZE=address,undefined,fuzzer-no-link FUZZ_LIMIT='$(FUZZ_LIMIT)' run-fuzzers

run-fuzzers: $(FUZZERS:%=$(BUILD)/fuzz_%)
	@for name in $(FUZZERS); do \
		corpus=$(BUILD)/corpus/$$name log=$(BUILD)/$$name.log; \
		mkdir -p $$corpus; \
		[ $$name != config ] || cp tests/unit/data/*.conf $$corpus; \
		[ ! -d tests/fuzz/found/$$name ] || cp tests/fuzz/found/$$name/* $$corpus; \
		$(BUILD)/fuzz_$$name $(FUZZ_LIMIT) -max_len=2048 -len_control=10 -timeout=60 \
			-artifact_prefix=$(BUILD)/$$name- $$corpus >$$log 2>&1 || \
			{ tail -n 60 $$log; exit 1; }; \
		echo "$$name: $$(grep DONE $$log)"; \
	done

$(BUILD)/obj/libfuzzed.a: $(call objects,$(wildcard ipc/*.c daemon/config*.c \
		$(patsubst %,daemon/%/*.c,core reduce proto control)) \
		daemon/flow/frame.c daemon/flow/checksum.c tests/fuzz/lanes.c)
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/fuzz_config: $(call objects,tests/unit/libconfig_leak.c)
$(BUILD)/fuzz_%: PART_LIBS = -fsanitize=fuzzer $(call pkg_libs,$(DAEMON_PACKAGES)) -lm
$(ALL_FUZZERS:%=$(BUILD)/fuzz_%): $(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o \
		$(BUILD)/obj/libfuzzed.a
	$(link)

CONTROL_FUZZERS := $(addprefix $(BUILD)/fuzz_,client_messages peer_messages stats_requests)
$(CONTROL_FUZZERS): $(call objects,tests/fuzz/world.c tests/fuzz/port_double.c tests/fuzz/jobs.c)
$(CONTROL_FUZZERS): LDFLAGS += -Wl,--wrap=clock_gettime,--wrap=randombytes_buf \
	-Wl,--wrap=bufferevent_socket_connect,--wrap=listener_open_unix,--wrap=listener_close
$(BUILD)/fuzz_peer_messages: LDFLAGS += -Wl,--wrap=json_loadb
