# SPDX-License-Identifier: Apache-2.0
# sml-switch, the software SwitchML switch, which the SwitchML unit tests link too.

SWITCH_PARTS := $(call objects,$(addprefix tools/switchml/,model.c controller.c grpc_server.c))
SWITCH_OBJECTS := $(SWITCH_PARTS) $(call objects,tools/switchml/main.c daemon/switchml/rpc.c)

all: $(BUILD)/bin/sml-switch

$(BUILD)/bin/sml-switch: PART_LIBS += $(call pkg_libs,libevent libnghttp2)
$(BUILD)/bin/sml-switch: $(SWITCH_OBJECTS)
	$(link)

$(addprefix $(BUILD)/tests/test_switchml_,captures session worker): $(SWITCH_PARTS) \
	$(call objects,tests/switchml/rig.c)

# nghttp makes the controller calls of a recorded stock worker.
TEST_PACKAGES += nghttp2-client
