# SPDX-License-Identifier: Apache-2.0
# What the tests of failures need, and the long run.

TEST_PACKAGES += nftables ethtool

.PHONY: soak
soak: test-packages ## Run mixed jobs with random kills and loss for SOAK_SECONDS (900)
	@$(MAKE) $(SUBMAKE_FLAGS) all
	BUILD=$(BUILD) $(SYSTEM_PYTHON) -m pytest -s tests/e2e/soak.py

# The simulator touches gigabytes at random.
IN_HUGE_PAGES := GLIBC_TUNABLES=glibc.malloc.hugetlb=1

.PHONY: test-scale
test-scale: test-packages ## Join 64 real daemons and 1,024 simulated ones, and keep 1,000 groups alive
	@$(MAKE) $(SUBMAKE_FLAGS) all sim-programs
	BUILD=$(BUILD) $(SYSTEM_PYTHON) -m pytest -s tests/e2e/scale.py $(PYTEST_ARGS)
	$(IN_HUGE_PAGES) $(BUILD)/tests/test_scale 512
	$(IN_HUGE_PAGES) $(BUILD)/tests/test_racks 32 32 100 800 576 896
