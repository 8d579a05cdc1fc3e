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

run-fuzzers: $(FUZZERS:%=run-fuzzer-%)

run-fuzzer-%: $(BUILD)/fuzz_%
	@mkdir -p $(BUILD)/corpus/$*
	@for input in $(wildcard tests/fuzz/found/$*/* $(if $(filter config,$*),tests/unit/data/*.conf)); \
		do cp $$input $(BUILD)/corpus/$*; done
	@$< $(FUZZ_LIMIT) -max_len=2048 -len_control=10 -timeout=60 -artifact_prefix=$(BUILD)/$*- \
		$(BUILD)/corpus/$* >$(BUILD)/$*.log 2>&1 || { tail -n 60 $(BUILD)/$*.log; exit 1; }
	@echo "$*: $$(grep DONE $(BUILD)/$*.log)"

# The inputs run again in a build of their own, since counting lines would slow the search.
.PHONY: fuzz-coverage count-lines
fuzz-coverage: ## Show the lines of daemon/control that the inputs from `make fuzz` reach
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(FUZZ_PACKAGES) llvm)
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD)/fuzz/coverage CORPUS=$(BUILD)/fuzz/corpus CC=clang \
		CFLAGS='-O1 -Wno-unknown-warning-option -fprofile-instr-generate -fcoverage-mapping' \
		count-lines

$(BUILD)/obj/libfuzzed.a: $(call objects,$(wildcard ipc/*.c \
		$(patsubst %,daemon/%/*.c,util config plan reduce proto/* control control/* switchml)) \
		$(filter-out %/workers.c,$(wildcard daemon/lcore/*.c)) daemon/flow/inet/frame.c \
		daemon/flow/inet/checksum.c tests/fuzz/lanes.c)
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/fuzz_config: $(call objects,tests/unit/libconfig_leak.c)
$(BUILD)/fuzz_%: PART_LIBS = -fsanitize=fuzzer $(call pkg_libs,$(DAEMON_PACKAGES)) -lm
$(ALL_FUZZERS:%=$(BUILD)/fuzz_%): $(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o \
		$(BUILD)/obj/libfuzzed.a
	$(link)

CONTROL_FUZZERS := $(addprefix $(BUILD)/fuzz_,client_messages peer_messages stats_requests)
$(CONTROL_FUZZERS): $(call objects,tests/fuzz/world.c tests/fuzz/jobs.c tests/fuzz/controller.c \
	$(patsubst %,tests/sim/%.c,cluster connection core daemon events network))
$(CONTROL_FUZZERS): LDFLAGS += -Wl,--wrap=clock_gettime,--wrap=eventfd_write,--wrap=identity_refresh
$(BUILD)/fuzz_peer_messages: LDFLAGS += -Wl,--wrap=json_loadb

COVERAGE = -instr-profile $(BUILD)/all.profdata $(firstword $^) \
	$(addprefix -object ,$(wordlist 2,$(words $^),$^)) daemon/control

count-lines: $(CONTROL_FUZZERS)
	@for name in $(^:$(BUILD)/fuzz_%=%); do \
		[ -d $(CORPUS)/$$name ] || { echo "No inputs yet: make fuzz FUZZERS=$$name" >&2; exit 1; }; \
		LLVM_PROFILE_FILE=$(BUILD)/$$name.profraw $(BUILD)/fuzz_$$name $(CORPUS)/$$name/* \
			>$(BUILD)/$$name.log 2>&1 || { tail -n 60 $(BUILD)/$$name.log; exit 1; }; done
	@llvm-profdata merge -o $(BUILD)/all.profdata $(BUILD)/*.profraw
	@llvm-cov report -show-region-summary=false -show-branch-summary=false $(COVERAGE)
	@llvm-cov show $(COVERAGE) >$(BUILD)/lines.txt
	@echo "$(BUILD)/lines.txt has each line's count."
