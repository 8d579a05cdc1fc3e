# SPDX-License-Identifier: Apache-2.0
# The test suites as a whole. A part adds its own to TEST_SUITES.

.PHONY: test-e2e
test-e2e: all ## Run the tests of real daemons; PYTEST_ARGS='-k NAME' picks some
	BUILD=$(BUILD) $(SYSTEM_PYTHON) -m pytest tests/e2e $(PYTEST_ARGS)
