# SPDX-License-Identifier: Apache-2.0
# `make help` lists the targets. Each part of the project has its rules in a file under mk/.

BUILD ?= build
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g
VERSION := $(shell sed -n 's/^.define SML_VERSION "\(.*\)"/\1/p' libsmlclient/include/sml.h)

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wno-unused-parameter -Wno-format-truncation $(if $(WERROR),-Werror)
# Fused multiply-adds would make results depend on the CPU. With -fPIC alone, a file's public
# functions would not be inlined in it.
BASE_CFLAGS := -std=c11 -D_GNU_SOURCE -pthread -fPIC -fno-semantic-interposition -ffp-contract=off \
	$(WARNINGS) -I. -Idaemon -Ilibsmlclient/include
# SANITIZE=address,undefined, in a BUILD folder of its own.
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
pkg_cflags = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(1)))
pkg_libs = $(shell $(PKG_CONFIG) --libs $(1))

# A part sets PART_CFLAGS on its objects, and PART_LIBS on what it links with $(link).
define link
	@mkdir -p $(@D)
	@echo "  LD  $@"
	@$(CC) -pthread $(SANITIZER_FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) \
		$(filter %.a,$^) $(PART_LIBS)
endef

.PHONY: all clean
all: ## Build the daemon, the library and the tools

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC  $<"
	@$(CC) $(BASE_CFLAGS) $(PART_CFLAGS) $(SANITIZER_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP \
		-c -o $@ $<

clean: ## Remove everything that was built
	rm -rf $(BUILD)

.SECONDARY:
.DELETE_ON_ERROR:

include $(sort $(wildcard mk/*.mk))
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
