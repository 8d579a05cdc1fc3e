# SPDX-License-Identifier: Apache-2.0
# The comparison with Gloo and Open MPI.

BENCH_PACKAGES := iproute2 nftables python3-venv python3-matplotlib openmpi-bin libopenmpi-dev

$(call objects,bench/programs/mpi.c): PART_CFLAGS += $(call pkg_cflags,ompi-c)
$(BUILD)/bench/mpi: PART_LIBS += $(call pkg_libs,ompi-c)
$(BUILD)/bench/mpi: $(call objects,bench/programs/mpi.c)
	$(link)

$(call objects,bench/programs/memif.c): PART_CFLAGS += $(DPDK_CFLAGS)
$(BUILD)/bench/memif: PART_LIBS += $(call pkg_libs,libdpdk)
$(BUILD)/bench/memif: $(call objects,bench/programs/memif.c)
	$(link)

$(BUILD)/bench/cores $(BUILD)/bench/udp: $(BUILD)/bench/%: $(BUILD)/obj/bench/programs/%.o
	$(link)

.PHONY: bench
bench: ## Measure sml beside Gloo and Open MPI; BENCH_ARGS=--help shows how to pick rows
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(BENCH_PACKAGES))
	@$(MAKE) $(SUBMAKE_FLAGS) all $(addprefix $(BUILD)/bench/,mpi memif udp cores) torch-env-bench \
		wheel releases $(BUILD)/tests/test_networks
	@PYTHONPATH=bench:tools/sml-local $(SYSTEM_PYTHON) -m suite --build $(BUILD) \
		--release $(lastword $(RELEASE_FOLDERS))/build \
		--torch-python $(TORCH_ENVS)/torch-newest/bin/python $(BENCH_ARGS)
