# SPDX-License-Identifier: Apache-2.0
# The package in a QEMU guest. Emulation is slow, so this is no part of `make test`.

VM_PACKAGES := mmdebstrap qemu-system-x86 openssh-client e2fsprogs

.PHONY: test-vm
test-vm: ## As root: test the Debian package on emulated NICs in a QEMU guest
	@[ "$$(id -u)" = 0 ] || { echo "Building the guest needs root: sudo make test-vm" >&2; exit 1; }
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(TEST_PACKAGES) $(VM_PACKAGES))
	@$(MAKE) $(SUBMAKE_FLAGS) all deb
	tests/vm/build-image
	BUILD=$(BUILD) unshare --net $(SYSTEM_PYTHON) -m pytest tests/vm $(PYTEST_ARGS)
