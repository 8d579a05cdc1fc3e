# SPDX-License-Identifier: Apache-2.0
# Device memory: the drivers' stand-ins for ordinary tests, and what needs a real GPU.

CUDA_STAND_IN := $(BUILD)/tests/cuda/libcuda.so.1
HIP_STAND_IN := $(BUILD)/tests/cuda/libamdhip64.so.5

$(CUDA_STAND_IN) $(HIP_STAND_IN): private PART_LIBS = -shared -Wl,-soname,$(@F),-Bsymbolic
$(HIP_STAND_IN): $(call objects,tests/cuda/hip_stand_in.c)
$(CUDA_STAND_IN) $(HIP_STAND_IN): $(call objects,tests/cuda/stand_in.c)
	$(link)

TEST_PACKAGES += libamdhip64-dev
$(BUILD)/obj/tests/cuda/hip_%.o: PART_CFLAGS += -D__HIP_PLATFORM_AMD__

test-e2e: $(CUDA_STAND_IN) $(HIP_STAND_IN) $(call objects,tests/cuda/hip_declarations.c)

TORCH_GPU_CHECKS := streams calls parity lifecycle:device_id training:ddp training:fsdp2

# $(PYTHON) has pytest, NumPy and a CUDA build of PyTorch.
.PHONY: test-gpu bench-gpu
test-gpu: all wheel ## Run the device tests on an NVIDIA GPU; PYTHON names a Python with PyTorch
	REAL_GPU=1 BUILD=$(BUILD) $(PYTHON) -m pytest tests/e2e/test_client_cuda.py $(PYTEST_ARGS)
	REAL_GPU=1 BUILD=$(BUILD) $(PYTHON) -m pytest tests/nccl $(PYTEST_ARGS)
	PYTHONPATH=$(abspath $(BUILD)/python) $(BUILD)/bin/sml-local -n 2 -- $(PYTHON) \
		tests/torch/ranks/runner.py --device cuda $(TORCH_GPU_CHECKS)

bench-gpu: all wheel ## Compare with NCCL on an NVIDIA GPU; BENCH_ARGS=--help lists the options
	PYTHONPATH=tools/sml-local $(PYTHON) bench/gpu/run.py --build $(BUILD) $(BENCH_ARGS)
