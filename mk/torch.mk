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
		$(TORCH_ENVS)/torch-$(1)/bin/pip install --quiet --no-cache-dir \
			-r tests/torch/requirements/$(2).txt && \
		cp tests/torch/requirements/$(2).txt $(TORCH_ENVS)/torch-$(1)/; }
endef

.PHONY: torch-env-newest torch-env-oldest torch-env-frameworks
torch-env-newest torch-env-oldest: torch-env-%:
	$(call torch_install,$*,$*)

torch-env-frameworks: torch-env-newest
	$(call torch_install,newest,frameworks)
