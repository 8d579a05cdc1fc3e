# SPDX-License-Identifier: Apache-2.0
# sml-local with its delay line, and sml-perf.

# Debian's own interpreter sees the python3-* packages, which one from pyenv or conda does not.
SYSTEM_PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)

all: $(BUILD)/bin/sml-local $(BUILD)/bin/sml-delay $(BUILD)/bin/sml-perf

# A zip application is one file, which runs wherever it is installed.
$(BUILD)/bin/sml-local: $(wildcard tools/sml-local/sml_local/*.py)
	@echo "  ZIP $@"
	@rm -rf $(BUILD)/obj/sml-local
	@mkdir -p $(@D) $(BUILD)/obj/sml-local/sml_local
	@cp $^ $(BUILD)/obj/sml-local/sml_local
	@$(SYSTEM_PYTHON) -m zipapp $(BUILD)/obj/sml-local --main sml_local.cli:main \
		--python $(if $(filter /%,$(SYSTEM_PYTHON)),$(SYSTEM_PYTHON),'/usr/bin/env $(SYSTEM_PYTHON)') \
		--output $@
	@chmod +x $@

$(BUILD)/bin/sml-delay: $(call objects,tools/sml-delay/main.c)
	$(link)

$(BUILD)/bin/sml-perf: private PART_LIBS = $(CLIENT_LIBS) -ldl -lm
$(BUILD)/bin/sml-perf: $(call objects,$(wildcard tools/sml-perf/*.c)) $(CLIENT_LIBRARY)
	$(link)
