# SPDX-License-Identifier: Apache-2.0
# sml as users get it: the wheel in a bare Debian, under Slurm, and the container image.

DEPLOY_PACKAGES := buildah git mmdebstrap python3-venv python3-yaml
KUBERNETES_ENV := $(BUILD)/kubernetes

$(KUBERNETES_ENV)/bin/kubernetes-validate:
	@echo "  PIP $(KUBERNETES_ENV)"
	@$(SYSTEM_PYTHON) -m venv $(KUBERNETES_ENV)
	@$(KUBERNETES_ENV)/bin/pip install --quiet kubernetes-validate

# buildah keeps its images in the build folder, and leaves the machine's cgroups and network alone.
BUILDAH_STORAGE := $(abspath $(BUILD))/containers
WITH_BUILDAH := CONTAINERS_STORAGE_CONF=$(BUILDAH_STORAGE).conf BUILDAH_ISOLATION=chroot

$(BUILDAH_STORAGE).conf:
	@printf '[storage]\ndriver = "overlay"\ngraphroot = "%s/images"\nrunroot = "%s/state"\n' \
		$(BUILDAH_STORAGE) $(BUILDAH_STORAGE) >$@

.PHONY: test-deploy test-image
test-image: $(BUILDAH_STORAGE).conf
	$(WITH_BUILDAH) unshare --mount tests/deploy/build-image

test-deploy: ## As root: test the wheel in a bare Debian and under Slurm, and the container image
	@[ "$$(id -u)" = 0 ] || { echo "Entering a new root needs root: sudo make test-deploy" >&2; exit 1; }
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(TEST_PACKAGES) $(DEPLOY_PACKAGES))
	@$(MAKE) $(SUBMAKE_FLAGS) all wheel torch-env-newest $(KUBERNETES_ENV)/bin/kubernetes-validate \
		test-image
	$(WITH_BUILDAH) BUILD=$(BUILD) TORCH_ENVS=$(TORCH_ENVS) unshare --mount \
		$(SYSTEM_PYTHON) -m pytest tests/deploy $(PYTEST_ARGS)
