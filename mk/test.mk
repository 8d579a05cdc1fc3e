# SPDX-License-Identifier: Apache-2.0
# The test suites as a whole. A part adds its own to TEST_SUITES.

TEST_SUITES += test-unit

# Suites take turns, since each keeps the cores busy, and a failure does not hide the later ones.
.PHONY: test
test: test-packages ## Run the unit, simulator and end-to-end tests
	@$(MAKE) $(SUBMAKE_FLAGS) all
	@failed=; \
	for suite in $(sort $(TEST_SUITES)) test-e2e; do \
		$(MAKE) $(SUBMAKE_FLAGS) $$suite || failed="$$failed $$suite"; \
	done; \
	if [ -n "$$failed" ]; then echo "Failed:$$failed" >&2; exit 1; fi

.PHONY: test-sanitize
test-sanitize: ## Run `make test` under AddressSanitizer and UndefinedBehaviorSanitizer
	@UBSAN_OPTIONS=print_stacktrace=1 $(MAKE) --no-print-directory BUILD=$(BUILD)/sanitize \
		SANITIZE=address,undefined test

TEST_PACKAGES += openmpi-bin python3-pytest-xdist
# Files of end-to-end tests that run at once. Much of a test's time is spent waiting.
TEST_JOBS ?= 4

$(BUILD)/tests/tamper.so: PART_LIBS = -shared -ldl
$(BUILD)/tests/tamper.so: $(call objects,tests/e2e/tamper.c)
	$(link)

.PHONY: test-e2e
test-e2e: all $(BUILD)/tests/tamper.so ## Run the tests of real daemons; PYTEST_ARGS='-k NAME' picks some
	BUILD=$(BUILD) $(SYSTEM_PYTHON) -m pytest tests/e2e \
		$(if $(filter-out 1,$(TEST_JOBS)),--numprocesses $(TEST_JOBS) --dist loadfile) $(PYTEST_ARGS)
