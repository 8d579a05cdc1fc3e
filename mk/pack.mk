# SPDX-License-Identifier: Apache-2.0
# The speed of the packing kernels.

$(BUILD)/bench/pack: $(call objects,bench/programs/pack.c $(wildcard daemon/reduce/*.c))
	$(link)
