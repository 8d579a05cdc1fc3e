# SPDX-License-Identifier: Apache-2.0
# What the tests of failures need, and the long run.

TEST_PACKAGES += nftables ethtool

.PHONY: soak
soak: test-packages ## Run mixed jobs with random kills and loss for SOAK_SECONDS (900)
	@$(MAKE) $(SUBMAKE_FLAGS) all
	BUILD=$(BUILD) $(SYSTEM_PYTHON) -m pytest -s tests/e2e/soak.py
