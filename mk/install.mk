# SPDX-License-Identifier: Apache-2.0
# Installation, and the Debian package. A part adds files for share/sml/ to INSTALL_DATA.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
# Holds systemd/system/, sysusers.d/ and udev/rules.d/.
SYSTEMDIR ?= $(PREFIX)/lib

# smld reads /etc/sml. Under a prefix that systemd does not search, nothing outside it is touched.
IS_SYSTEM = $(filter /lib /usr/lib /usr/local/lib,$(SYSTEMDIR))
INSTALLED_CONFIG = $(if $(IS_SYSTEM),,$(PREFIX))/etc/sml/smld.conf

PROGRAMS := smld smlctl sml-perf sml-local sml-switch sml-delay
COMPLETED := smld sml-perf sml-local
COMPLETIONS = $(DESTDIR)$(DATADIR)/bash-completion/completions
MAN_PAGES := $(notdir $(wildcard man/*.[158]))
DEB_PACKAGES := build-essential debhelper
TEST_PACKAGES += systemd

$(BUILD)/man/%: man/% man/render docs/configuration.md $(addprefix $(BUILD)/bin/,$(PROGRAMS))
	@mkdir -p $(@D)
	@echo "  MAN $@"
	@man/render $< $(BUILD)/bin $(VERSION) >$@

.PHONY: install install-client deb
install-client: client ## Install only the library, sml.h and smlclient.pc
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' libsmlclient/include/sml.h
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/lib/libsmlclient.so.$(VERSION)
	cp -P $(BUILD)/lib/libsmlclient.so $(BUILD)/lib/$(CLIENT_SONAME) '$(DESTDIR)$(LIBDIR)'
	$(call client_pc,$(INCLUDEDIR),$(LIBDIR)) | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/smlclient.pc'
	$(if $(DESTDIR),,$(if $(IS_SYSTEM),ldconfig))

install: all install-client $(addprefix $(BUILD)/man/,$(MAN_PAGES)) ## Install under PREFIX (/usr/local), staged in DESTDIR
	install -D -t '$(DESTDIR)$(BINDIR)' $(addprefix $(BUILD)/bin/,$(PROGRAMS))
	install -m 644 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/lib/libnccl-net-sml.so
	cp -P $(BUILD)/lib/librccl-net-sml.so '$(DESTDIR)$(LIBDIR)'
	for unit in smld smld@ smld-nic smld-nic@; do \
		sed 's|=/usr/bin/|=$(BINDIR)/|' systemd/$${unit%@}.service | install -D -m 644 \
			/dev/stdin '$(DESTDIR)$(SYSTEMDIR)'/systemd/system/$$unit.service || exit; \
	done
	install -D -m 644 systemd/sml.sysusers '$(DESTDIR)$(SYSTEMDIR)/sysusers.d/sml.conf'
	install -D -m 644 -t '$(DESTDIR)$(SYSTEMDIR)/udev/rules.d' systemd/70-sml.rules
	[ -e '$(DESTDIR)$(INSTALLED_CONFIG)' ] || \
		install -D -m 644 conf/smld.conf '$(DESTDIR)$(INSTALLED_CONFIG)'
	for page in $(MAN_PAGES); do \
		install -D -m 644 -t '$(DESTDIR)$(DATADIR)'/man/man$${page##*.} $(BUILD)/man/$$page || exit; \
	done
	install -D -m 644 completion/smlctl.bash '$(COMPLETIONS)/smlctl'
	for program in $(COMPLETED); do ln -sf smlctl '$(COMPLETIONS)'/$$program || exit; done
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/doc/sml' $(wildcard docs/*.md docs/*.svg)
	$(if $(INSTALL_DATA),install -D -m 644 -t '$(DESTDIR)$(DATADIR)/sml' $(INSTALL_DATA))
	$(if $(DESTDIR),,$(if $(IS_SYSTEM),systemd/activate))

# dpkg-buildpackage writes beside its source tree, so it gets a copy. Objects are kept between runs.
deb: ## Build the Debian package, in build/deb/
	@scripts/install-packages $(sort $(BUILD_PACKAGES) $(DEB_PACKAGES))
	@[ "$$(dpkg-parsechangelog -S Version)" = $(VERSION) ] || \
		{ echo "debian/changelog needs an entry for $(VERSION)." >&2; exit 1; }
	rm -rf $(BUILD)/deb/source $(BUILD)/deb/*.deb
	mkdir -p $(BUILD)/deb/source
	cp -pR $(filter-out build build-% $(BUILD),$(wildcard *)) $(BUILD)/deb/source
	cd $(BUILD)/deb/source && env -u MAKEFLAGS -u MAKELEVEL -u BUILD DEB_OBJECTS=../objects \
		dpkg-buildpackage --build=binary --no-sign --no-pre-clean
	@ls $(BUILD)/deb/sml_*.deb
