# SPDX-License-Identifier: Apache-2.0
# The test suites as a whole. A part adds its own to TEST_SUITES.

TEST_SUITES += test-unit

# The end-to-end tests go last and alone. A failure does not hide the other suites.
.PHONY: test
test: test-packages ## Run the unit, simulator and end-to-end tests
	@$(MAKE) $(SUBMAKE_FLAGS) all
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going --output-sync $(sort $(TEST_SUITES)); others=$$?; \
		$(MAKE) $(SUBMAKE_FLAGS) test-e2e || exit; \
		[ $$others = 0 ] || { echo "A suite before the end-to-end tests failed." >&2; exit 1; }

.PHONY: test-sanitize
test-sanitize: ## Run `make test` under AddressSanitizer and UndefinedBehaviorSanitizer
	@UBSAN_OPTIONS=print_stacktrace=1 $(MAKE) --no-print-directory BUILD=$(BUILD)/sanitize \
		SANITIZE=address,undefined CFLAGS='-O1 -g1' test

# Container images often set it, and each of thousands of ranks would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

TEST_PACKAGES += openmpi-bin python3-pytest-xdist
# End-to-end tests that run at once. Much of a test's time is spent waiting.
TEST_JOBS ?= 6
# $(call pytest,MODE) deals tests to the workers in that mode of pytest-xdist.
pytest = BUILD=$(BUILD) $(SYSTEM_PYTHON) -m pytest \
	$(if $(filter-out 1,$(TEST_JOBS)),--numprocesses $(TEST_JOBS) --dist $(1))
PYTEST = $(call pytest,loadgroup)

$(BUILD)/tests/tamper.so: PART_LIBS = -shared -ldl
$(BUILD)/tests/tamper.so: $(call objects,tests/e2e/tamper.c)
	$(link)

# The wheel's daemon loads no plugins, so it starts in half the time. Where DPDK has no archives, and
# under the sanitizers, the tests run the service's.
TEST_DAEMON ?= $(if $(SANITIZE),,$(if $(wildcard $(shell $(PKG_CONFIG) --variable=libdir libdpdk \
	2>/dev/null)/librte_eal.a),$(BUILD)/bundle/bin/smld))

.PHONY: test-e2e
test-e2e: all $(BUILD)/tests/tamper.so $(TEST_DAEMON) ## Run the tests of real daemons; PYTEST_ARGS='-k NAME' picks some
	SML_TEST_DAEMON=$(TEST_DAEMON) $(PYTEST) tests/e2e $(PYTEST_ARGS)
