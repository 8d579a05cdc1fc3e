# SPDX-License-Identifier: Apache-2.0
# What a fresh machine needs. A part adds its Debian packages to these lists in its own file.

BUILD_PACKAGES += gcc libc6-dev pkgconf python3 python3-venv libdpdk-dev libconfig-dev \
	libjansson-dev libevent-dev libsodium-dev libgcrypt20-dev libnghttp2-dev libsystemd-dev
TEST_PACKAGES += libcunit1-dev python3-pytest python3-numpy iproute2

# Options for a make that a recipe starts: every core, unless this one was given -j.
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.PHONY: build-packages test-packages ci-packages
build-packages: ## Install the Debian packages that the build needs
	@scripts/install-packages $(sort $(BUILD_PACKAGES))
test-packages:
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(TEST_PACKAGES))
ci-packages:
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(TEST_PACKAGES) $(CI_PACKAGES))

# $(call require,PROGRAMS,LIBRARIES) gives one clear message in place of a screen of errors.
define require
	@missing=; \
	for program in $(1); do \
		command -v $$program >/dev/null || missing="$$missing $$program"; \
	done; \
	for library in $(2); do \
		$(PKG_CONFIG) --exists $$library 2>/dev/null || missing="$$missing $$library"; \
	done; \
	if [ -n "$$missing" ]; then \
		echo "The build needs these, which were not found:$$missing"; \
		echo "On Debian or Ubuntu, run \`make build-packages\`. Elsewhere, install the" \
			"equivalents of: $(sort $(BUILD_PACKAGES))"; \
		exit 1; \
	fi >&2
	@mkdir -p $(@D) && touch $@
endef

$(BUILD)/obj/compiler-found:
	$(call require,$(firstword $(CC)))
$(BUILD)/obj/libraries-found: | $(BUILD)/obj/compiler-found
	$(call require,$(firstword $(PKG_CONFIG)) $(SYSTEM_PYTHON),libdpdk $(DAEMON_PACKAGES))

$(call objects,$(wildcard ipc/*.c libsmlclient/*.c libsmlclient/*/*.c examples/*.c)): \
	| $(BUILD)/obj/compiler-found
$(call objects,$(wildcard daemon/*.c daemon/*/*.c daemon/*/*/*.c tools/*/*.c tools/*/*/*.c \
	tests/*/*.c)) $(BUILD)/bin/sml-local: | $(BUILD)/obj/libraries-found

.PHONY: demo
demo: build-packages ## Run a checked all-reduce between two daemons and print its bandwidth
	@$(MAKE) $(SUBMAKE_FLAGS) all
	$(BUILD)/bin/sml-local -n 2 -- $(BUILD)/bin/sml-perf -b 4 -e 64M -f 16

.PHONY: help
help: ## List these targets
	@sed -n 's/^\([a-z][a-z0-9 -]*\):.*## \(.*\)/\1|\2/p' $(filter-out %.d,$(MAKEFILE_LIST)) | sort | \
		awk -F'|' '{ printf "  %-16s %s\n", $$1, $$2 }'
	@echo
	@echo "  BUILD=DIR         build there instead of in build/"
	@echo "  WERROR=1          treat warnings as errors"
	@echo "  SML_NO_INSTALL=1  name missing Debian packages instead of installing them"
