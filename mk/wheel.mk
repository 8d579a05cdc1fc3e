# SPDX-License-Identifier: Apache-2.0
# The wheel, and the bundle in it: the libraries, and programs that need nothing but glibc.

BUNDLE := $(BUILD)/bundle
BUNDLE_LINKED := $(addprefix $(BUNDLE)/bin/,smld smlctl sml-switch)
BUNDLE_PLAIN := $(addprefix $(BUNDLE)/bin/,sml-perf sml-delay)
BUNDLE_CLIENT := $(addprefix $(BUNDLE)/,libsmlclient.so libnccl-net-sml.so librccl-net-sml.so)
BUNDLE_FILES := $(BUNDLE_LINKED) $(BUNDLE_PLAIN) $(BUNDLE)/bin/sml-local $(BUNDLE)/licenses \
	$(BUNDLE_CLIENT)

# A driver registers itself, so it must be linked whole. These need no hardware and no setting up.
BUNDLE_DRIVERS := mempool_ring mempool_stack bus_vdev net_memif net_af_packet
# libsystemd has no archive. packaging/notify.c has the one function that smld uses.
BUNDLE_LIBRARIES = $(call pkg_libs,libdpdk) -lnuma -lfdt -lbsd -lmd $(filter-out -lm -ldl \
	-lpthread,$(call pkg_libs,--static $(filter-out libsystemd,$(DAEMON_PACKAGES))))

$(BUNDLE)/bin/smld: $(call objects,daemon/main.c packaging/notify.c) $(DAEMON_ARCHIVE)
$(BUNDLE)/bin/smlctl: $(call objects,$(SMLCTL_SOURCES))
$(BUNDLE)/bin/sml-switch: $(SWITCH_OBJECTS)
$(BUNDLE)/bin/sml-perf: $(call objects,$(wildcard tools/sml-perf/*.c)) $(CLIENT_OBJECTS)
$(BUNDLE)/bin/sml-delay: $(call objects,tools/sml-delay/main.c)

$(BUNDLE)/bin/smld: private DRIVERS = $(BUNDLE_DRIVERS:%=-lrte_%)
$(BUNDLE_LINKED): private PART_LIBS = -s -Wl,-Map=$(BUILD)/obj/$(@F).map,-Bstatic,--start-group \
	-Wl,--whole-archive $(DRIVERS) -Wl,--no-whole-archive $(BUNDLE_LIBRARIES) \
	-Wl,--end-group,-Bdynamic -latomic -ldl -lm
$(BUNDLE_PLAIN): private PART_LIBS = -s -ldl -lm
$(BUNDLE_LINKED) $(BUNDLE_PLAIN):
	$(link)

$(BUNDLE)/bin/sml-local: $(BUILD)/bin/sml-local
	@install -D $< $@

$(BUNDLE_CLIENT): $(BUNDLE)/%: $(BUILD)/lib/%
	@install -D $< $@

$(BUNDLE)/licenses: $(BUNDLE_LINKED) packaging/collect-licenses
	@packaging/collect-licenses $@ $(patsubst %,$(BUILD)/obj/%.map,$(notdir $(BUNDLE_LINKED)))

# What python/hatch_build.py asks for. The licences come from Debian's packages.
.PHONY: bundle bundle-client bundle-possible
bundle: $(BUNDLE_FILES)
bundle-client: $(BUNDLE_CLIENT)
bundle-possible: $(BUILD)/obj/libraries-found
	@dpkg-query --search $$($(PKG_CONFIG) --variable=libdir libdpdk)/librte_eal.a >/dev/null

WHEEL_FOLDER := $(BUILD)/dist
WHEEL_TOOLS = $(TORCH_ENVS)/torch-build/bin
# The wheel, unpacked. On PYTHONPATH it serves every environment without changing any.
PYTHON_PACKAGE := $(BUILD)/python

# auditwheel names the wheel after the oldest glibc that it runs on.
$(PYTHON_PACKAGE)/smlclient/libsmlclient.so: $(BUNDLE_FILES) python/pyproject.toml \
		$(wildcard python/*.py python/smlclient/*.py python/smlclient/*/*.py) | torch-env-build
	@echo "  WHL $(WHEEL_FOLDER)"
	@rm -rf $(WHEEL_FOLDER) $(PYTHON_PACKAGE) $(BUILD)/obj/wheel
	@cd python && SML_BUNDLE=$(abspath $(BUNDLE)) $(WHEEL_TOOLS)/hatchling build --target wheel \
		--directory $(abspath $(BUILD)/obj/wheel) >/dev/null
	@PATH=$(WHEEL_TOOLS):$$PATH auditwheel repair --wheel-dir $(WHEEL_FOLDER) \
		$(BUILD)/obj/wheel/*.whl 2>$(BUILD)/obj/wheel/log || { cat $(BUILD)/obj/wheel/log; exit 1; }
	@$(WHEEL_TOOLS)/pip install --quiet --no-index --no-compile --root-user-action=ignore \
		--target $(PYTHON_PACKAGE) $(WHEEL_FOLDER)/*.whl

.PHONY: wheel
wheel: $(PYTHON_PACKAGE)/smlclient/libsmlclient.so ## Build the wheel, with the daemon and the tools, into build/dist
