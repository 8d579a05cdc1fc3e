# SPDX-License-Identifier: Apache-2.0
# libsmlclient, which needs nothing but a C compiler, and its example.

CLIENT_SONAME := libsmlclient.so.0
CLIENT_LIBRARY := $(BUILD)/lib/libsmlclient.so
CLIENT_OBJECTS := $(call objects,$(wildcard libsmlclient/*.c libsmlclient/*/*.c) \
	$(wildcard ipc/*.c))
CLIENT_PC := $(BUILD)/lib/pkgconfig/smlclient.pc
# For a program in a folder beside lib/, with $(CLIENT_LIBRARY) among its prerequisites.
CLIENT_LIBS = -L$(BUILD)/lib -lsmlclient -Wl,-rpath,'$$ORIGIN/../lib'
# $(call client_pc,INCLUDEDIR,LIBDIR) prints the pkg-config file.
client_pc = sed -e 's|@INCLUDEDIR@|$(1)|' -e 's|@LIBDIR@|$(2)|' -e 's|@VERSION@|$(VERSION)|' \
	libsmlclient/smlclient.pc.in

# For a shared object with the client in it. Before glibc 2.34, threads and dlopen() were in
# libraries of their own.
CLIENT_CFLAGS := -include libsmlclient/glibc.h $(if $(SANITIZE),-DSANITIZED)
CLIENT_LDFLAGS := -shared -Wl,-z,nodelete \
	-Wl,--push-state,--no-as-needed -l:libpthread.so.0 -l:libdl.so.2 -Wl,--pop-state

$(BUILD)/obj/libsmlclient/%.o: PART_CFLAGS += $(CLIENT_CFLAGS)

$(CLIENT_LIBRARY).$(VERSION): private PART_LIBS = $(CLIENT_LDFLAGS) -Wl,-soname,$(CLIENT_SONAME) \
	-Wl,--version-script=libsmlclient/exports.map
$(CLIENT_LIBRARY).$(VERSION): $(CLIENT_OBJECTS) libsmlclient/exports.map
	$(link)

$(CLIENT_LIBRARY): $(CLIENT_LIBRARY).$(VERSION)
	@ln -sf $(<F) $(@D)/$(CLIENT_SONAME)
	@ln -sf $(CLIENT_SONAME) $@

$(CLIENT_PC): libsmlclient/smlclient.pc.in libsmlclient/include/sml.h
	@mkdir -p $(@D)
	@$(call client_pc,$(abspath libsmlclient/include),$(abspath $(BUILD)/lib)) >$@

$(BUILD)/examples/hello: private PART_LIBS = $(CLIENT_LIBS)
$(BUILD)/examples/hello: $(call objects,examples/hello.c) $(CLIENT_LIBRARY)
	$(link)

.PHONY: client
client: $(CLIENT_LIBRARY) $(CLIENT_PC) ## Build only the client library, which needs no DPDK
all: client $(BUILD)/examples/hello

TEST_PACKAGES += g++ binutils openmpi-bin
$(BUILD)/tests/test_client_memory $(BUILD)/tests/test_client_options: $(CLIENT_OBJECTS)
