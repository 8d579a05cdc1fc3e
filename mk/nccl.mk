# SPDX-License-Identifier: Apache-2.0
# NCCL's network plugin, which holds its own copy of the client library and so loads from anywhere.

NCCL_PLUGIN := $(BUILD)/lib/libnccl-net-sml.so
RCCL_PLUGIN := $(BUILD)/lib/librccl-net-sml.so

$(BUILD)/obj/nccl/%.o: PART_CFLAGS += $(CLIENT_CFLAGS)

$(NCCL_PLUGIN): private PART_LIBS = $(CLIENT_LDFLAGS) -Wl,-soname,$(@F) \
	-Wl,--version-script=nccl/exports.map
$(NCCL_PLUGIN): $(call objects,$(wildcard nccl/*.c)) $(CLIENT_OBJECTS) nccl/exports.map
	$(link)

$(RCCL_PLUGIN): $(NCCL_PLUGIN)
	@ln -sf $(<F) $@

all: $(NCCL_PLUGIN) $(RCCL_PLUGIN)
