# SPDX-License-Identifier: Apache-2.0
# Earlier releases, built from the project's history, and the tests that mix them with today's.

# A line for each release, the oldest first: its version and its commit.
RELEASES += 0.1.0=da60567a88e2c3c9264ab3e0598ad2fd81b6a17d

CI_PACKAGES += git
RELEASE_FOLDERS := $(foreach each,$(RELEASES),$(BUILD)/released/$(firstword $(subst =, ,$(each))))
release_commit = $(patsubst $(1)=%,%,$(filter $(1)=%,$(RELEASES)))

# A release is built by its own Makefile. Later compilers may warn about it, so that is no error.
$(RELEASE_FOLDERS:%=%/built): $(BUILD)/released/%/built: | $(BUILD)/obj/libraries-found
	@scripts/install-packages git
	@git cat-file -e $(call release_commit,$*) || { \
		echo "Release $* is built from commit $(call release_commit,$*), which is not in this" \
			"folder's history. Use a Git clone; if it is shallow, run \`git fetch --unshallow\`." >&2; \
		exit 1; }
	@echo "  GIT $(@D)"
	@rm -rf $(@D) && mkdir -p $(@D)
	@git archive $(call release_commit,$*) | tar --extract --directory $(@D)
	@$(MAKE) $(SUBMAKE_FLAGS) -C $(@D) BUILD=build CFLAGS=-O2 SANITIZE= WERROR= all >/dev/null
	@touch $@

.PHONY: releases test-released
releases: $(RELEASE_FOLDERS:%=%/built)

test-released: test-packages ## Mix the daemons, libraries, programs and files of earlier releases with today's
	@$(MAKE) $(SUBMAKE_FLAGS) all releases
	RELEASE_FOLDERS='$(RELEASE_FOLDERS)' $(PYTEST) tests/released $(PYTEST_ARGS)
