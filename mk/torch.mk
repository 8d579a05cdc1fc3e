# SPDX-License-Identifier: Apache-2.0
# The Python package and its PyTorch backend.

PYTHON ?= python3
# PyTorch takes gigabytes, so its environments live outside the tree and are shared by checkouts.
TORCH_ENVS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sml

# $(call torch_install,ENVIRONMENT,REQUIREMENTS) installs unless that same list is already there.
define torch_install
	@cmp -s tests/torch/requirements/$(2).txt $(TORCH_ENVS)/torch-$(1)/$(2).txt || { \
		echo "  PIP $(TORCH_ENVS)/torch-$(1) ($(2))" && \
		$(PYTHON) -m venv $(TORCH_ENVS)/torch-$(1) && \
		$(TORCH_ENVS)/torch-$(1)/bin/pip install --quiet --no-cache-dir --no-compile \
			-r tests/torch/requirements/$(2).txt && \
		cp tests/torch/requirements/$(2).txt $(TORCH_ENVS)/torch-$(1)/; }
endef

TORCH_PYTEST = BUILD=$(BUILD) TORCH_ENVS=$(TORCH_ENVS) $(SYSTEM_PYTHON) -m pytest $(PYTEST_ARGS)

.PHONY: torch-env-newest torch-env-oldest torch-env-build torch-env-frameworks torch-env-bench
torch-env-newest torch-env-oldest torch-env-build: torch-env-%:
	$(call torch_install,$*,$*)

torch-env-frameworks torch-env-bench: torch-env-%: torch-env-newest
	$(call torch_install,newest,$*)

.PHONY: test-torch test-torch-slow bench-torch
test-torch: all wheel torch-env-newest torch-env-oldest test-packages ## Test the Python package and the PyTorch backend
	$(TORCH_PYTEST) tests/torch -m 'not slow'

test-torch-slow: all wheel torch-env-frameworks torch-env-oldest test-packages ## Test installs, frameworks, pods and torchrun's restarts
	$(TORCH_PYTEST) tests/torch -m slow

bench-torch: all wheel torch-env-newest ## Compare the PyTorch backend with Gloo
	PYTHONPATH=$(abspath $(PYTHON_PACKAGE)) $(BUILD)/bin/sml-local -n 2 --pin -- \
		$(TORCH_ENVS)/torch-newest/bin/python bench/torch_bench.py $(BENCH_ARGS)
