# SPDX-License-Identifier: Apache-2.0
# Checks that read or compile the sources without running them.

LINT_PACKAGES := git clang-format clang-tidy shellcheck python3-venv libopenmpi-dev
ARM64_PACKAGES := git gcc-aarch64-linux-gnu libc6-dev-arm64-cross
CI_PACKAGES += $(LINT_PACKAGES) $(ARM64_PACKAGES)

LINT_FILES ?= $(wildcard $(shell git ls-files --cached --others --exclude-standard))
LINT_C = $(filter %.c %.h,$(LINT_FILES))
LINT_PYTHON = $(filter %.py,$(LINT_FILES))
LINT_TYPED = $(filter-out tests/%,$(LINT_PYTHON))
LINT_SHELL = $(shell grep -slE -m1 '^\#!.*\b(ba)?sh$$' /dev/null $(filter-out %.py %.md,$(LINT_FILES)))
LINT_ENV := $(BUILD)/lint/python

# $(call on_files,COMMAND,FILES) runs the command unless there are no files.
on_files = $(if $(strip $(2)),@echo "  $(notdir $(firstword $(1)))"; $(1) $(2))

.PHONY: lint format lint-format lint-tidy lint-python lint-shell lint-sources lint-checker \
	lint-objects
lint: ## Run the linters; LINT_FILES='a.c b.py' picks files
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(TEST_PACKAGES) $(LINT_PACKAGES))
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going lint-format lint-sources lint-checker lint-shell \
		lint-python lint-tidy

format: $(LINT_ENV)/ready ## Reformat the C and Python sources
	$(call on_files,clang-format -i,$(LINT_C))
	$(call on_files,$(LINT_ENV)/bin/ruff format --quiet,$(LINT_PYTHON))

lint-format:
	$(call on_files,clang-format --dry-run --Werror,$(LINT_C))

lint-sources:
	@echo "  check_sources"
	@$(SYSTEM_PYTHON) scripts/check_sources.py $(LINT_C) $(LINT_PYTHON) $(LINT_SHELL) \
		$(filter %.mk,$(LINT_FILES))

lint-checker:
	$(if $(filter scripts/check_sources.py tests/lint/%,$(LINT_FILES)), \
		@$(SYSTEM_PYTHON) -m pytest --quiet -p no:cacheprovider tests/lint)

lint-shell:
	$(call on_files,shellcheck --external-sources,$(LINT_SHELL))

lint-python: $(LINT_ENV)/ready torch-env-newest
	$(call on_files,$(LINT_ENV)/bin/ruff check --quiet,$(LINT_PYTHON))
	$(call on_files,$(LINT_ENV)/bin/ruff format --quiet --diff,$(LINT_PYTHON))
	$(call on_files,$(LINT_ENV)/bin/mypy --no-error-summary \
		--python-executable $(TORCH_ENVS)/torch-newest/bin/python,$(LINT_TYPED))

$(LINT_ENV)/ready: scripts/lint-requirements.txt
	@echo "  PIP $(LINT_ENV)"
	@$(SYSTEM_PYTHON) -m venv $(LINT_ENV)
	@$(LINT_ENV)/bin/pip install --quiet --requirement $<
	@touch $@

lint-tidy:
	@$(MAKE) BUILD=$(BUILD)/lint/tidy CC=scripts/tidy-cc lint-objects

lint-objects:
	@$(MAKE) --silent $(call objects,$(filter %.c,$(LINT_FILES))) $(BUILD)/obj/libraries-found

ARM64_INCLUDE := $(BUILD)/arm64/include

$(ARM64_INCLUDE): scripts/fetch-arm64-headers
	@rm -rf $@ && $< $@ && touch $@

# The other libraries' headers are the same on every architecture, and Open MPI is only a peer.
.PHONY: check-arm64
check-arm64: ## Compile every C file for arm64
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(TEST_PACKAGES) $(ARM64_PACKAGES))
	@$(MAKE) --silent $(ARM64_INCLUDE)
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD)/arm64 CC=aarch64-linux-gnu-gcc WERROR=1 \
		CFLAGS='-O2 -isystem $(ARM64_INCLUDE)/aarch64-linux-gnu' \
		DPDK_CFLAGS='-isystem $(ARM64_INCLUDE)/dpdk -include rte_config.h \
			-isystem $(ARM64_INCLUDE)/aarch64-linux-gnu/dpdk -march=armv8-a+crc \
			-DALLOW_EXPERIMENTAL_API' \
		LINT_FILES='$(filter-out bench/%,$(filter %.c,$(LINT_FILES)))' lint-objects
