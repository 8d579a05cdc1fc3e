/* SPDX-License-Identifier: Apache-2.0 */
/* Run from the top of the source tree. */
#include "config/config.h"
#include "config/reader.h"
#include "harness.h"
#include "util/util.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FROZEN "tests/unit/data/version-1.conf"
#define NIC "port: { device = \"net_memif\"; address = \"10.0.0.1/24\"; "

static char g_report[16384];

static struct settings *
load_path(const char *path)
{
	FILE *report = fmemopen(memset(g_report, 0, sizeof(g_report)), sizeof(g_report), "w");
	struct settings *settings = settings_load(path, report);

	fclose(report);
	CU_ASSERT_EQUAL(settings == NULL, g_report[0] != '\0');
	return settings;
}

static struct settings *
load_bytes(const char *text, size_t bytes)
{
	int file = memfd_create("conf", 0);
	struct settings *settings;
	char path[32];

	CU_ASSERT_EQUAL(write(file, text, bytes), (ssize_t)bytes);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	settings = load_path(path);
	close(file);
	return settings;
}

static struct settings *
load(const char *text)
{
	struct settings *settings = load_bytes(text, strlen(text));

	fputs(g_report, stdout);
	CU_ASSERT_PTR_NOT_NULL_FATAL(settings);
	return settings;
}

static char *
read_text(const char *path)
{
	static char text[32768];
	FILE *file = fopen(path, "r");

	CU_ASSERT_PTR_NOT_NULL_FATAL(file);
	text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
	fclose(file);
	return text;
}

/* The report is one line, "file:line: cause; fix", and holds `expected`. */
static void
expect_refusal(const char *text, size_t bytes, unsigned line, const char *expected)
{
	struct settings *settings = load_bytes(text, bytes);
	char place[16];

	snprintf(place, sizeof(place), ":%u: ", line);
	if (settings != NULL || strstr(g_report, place) == NULL || strstr(g_report, "; ") == NULL ||
	    strstr(g_report, expected) == NULL || strchr(g_report, '\n')[1] != '\0') {
		printf("`%.200s` gave: %s\n", text, g_report);
		CU_FAIL("not refused as expected");
	}
	settings_free(settings);
}

#define REFUSED(text, line, expected) expect_refusal(text, sizeof(text) - 1, line, expected)
#define ACCEPTED(text) settings_free(load(text))

static void
expect_frozen_values(struct settings *s)
{
	CU_ASSERT_STRING_EQUAL(s->socket, "/run/sml/é x.sock");
	CU_ASSERT_STRING_EQUAL(s->socket_group, "sml");
	CU_ASSERT_STRING_EQUAL(s->host_name, "node#1");
	CU_ASSERT_EQUAL(s->log_level, LEVEL_DEBUG);
	CU_ASSERT(address_ipv4(&s->control.listen) == 0xc0000201 &&
		  address_ipv4(&s->control.advertise) == 0xc0000202);
	CU_ASSERT(s->control.port == 7731 && s->control.peer_timeout_ms == 2500);
	CU_ASSERT_STRING_EQUAL(s->control.key_file, "/etc/sml/cluster.key");
	CU_ASSERT_STRING_EQUAL(s->port.device, "0000:3b:00.0,rxq_cqe_comp_en=0");
	CU_ASSERT_STRING_EQUAL(s->port.kernel_interface, "ens1f0");
	CU_ASSERT(s->port.address.ip == 0xc6336407 && s->port.address.prefix_bits == 25);
	CU_ASSERT(s->port.gateway == 0xc633647e && s->port.mtu == 9000 && s->port.vlan == 100);
	CU_ASSERT(s->port.dscp == 26 && s->port.udp_port == 8000 && s->port.speed_mbps == 100000);
	CU_ASSERT_EQUAL(s->port.steering, STEERING_RSS);
	CU_ASSERT(s->lcores.count == 3 && s->lcores.shared && s->lcores.spin_us == 50);
	CU_ASSERT(s->lcores.cpu_count == 3 && s->lcores.cpus[0] == 2 && s->lcores.cpus[2] == 4);
	CU_ASSERT_EQUAL(s->memory.hugepages, CHOICE_NO);
	CU_ASSERT(s->memory.buffers_mib == 256 && s->memory.window_kib == 2048);
	CU_ASSERT(s->limits.heap_mib_per_client == 4096 && s->limits.heap_mib_per_user == 8192);
	CU_ASSERT(s->limits.connections_per_user == 16 && s->limits.groups_per_user == 32);
	CU_ASSERT(s->aggregator.serve && s->aggregator.budget_mib == 64);
	CU_ASSERT(s->aggregator.use_count == 2 && s->eal.arg_count == 2);
	CU_ASSERT_STRING_EQUAL(s->aggregator.use[1], "192.0.2.9:7731");
	CU_ASSERT_STRING_EQUAL(s->switchml.controller, "tofino:50099");
	CU_ASSERT(s->switchml.packet_elements == 64 && s->switchml.threads == 4);
	CU_ASSERT(s->switchml.max_outstanding_packets == 128 && s->switchml.stock_workers == 2);
	CU_ASSERT(s->switchml.worker_port == 4100 && s->switchml.switch_port == 48865);
	CU_ASSERT(s->metrics.listen == 0 && s->metrics.port == 9730);
	CU_ASSERT_STRING_EQUAL(s->eal.args[1], "pmd:debug");
	CU_ASSERT_EQUAL(s->testing.loss_percent, 0.5);
	settings_free(s);
}

static void
test_a_version_1_file_loads(void)
{
	expect_frozen_values(load(read_text(FROZEN)));
}

static void
test_the_way_a_file_is_saved_changes_nothing(void)
{
	static const char *const line_ends[] = {"\r\n", "\r", " \t\n\n", "\xc2\xa0\n"};
	static char text[8192];

	for (size_t i = 0; i < ARRAY_SIZE(line_ends); i++) {
		char *out = stpcpy(text, "\xef\xbb\xbf");

		for (const char *in = read_text(FROZEN); *in != '\0'; in++) {
			out = stpcpy(out, *in == '\n' ? line_ends[i] : (char[]){*in, '\0'});
		}
		snprintf(out, sizeof(text) - (size_t)(out - text), "# no final newline");
		expect_frozen_values(load(text));
	}
	REFUSED("\xef\xbb\xbf# one\r\n# two\r\nsockets = 1;", 3, "unknown key");
}

/* Padding is equal too, since loading starts from a copy of the defaults. */
static bool
is_default(const void *settings)
{
	const void *defaults = &config_defaults;

	return settings != NULL && memcmp(settings, defaults, sizeof(config_defaults)) == 0;
}

static void
test_the_shipped_file_holds_the_defaults(void)
{
	struct settings *loaded[] = {load_path(NULL), load(""), load(read_text("conf/smld.conf"))};

	for (size_t i = 0; i < ARRAY_SIZE(loaded); i++) {
		CU_ASSERT(is_default(loaded[i]));
		settings_free(loaded[i]);
	}
}

static void
test_the_shipped_examples_load(void)
{
	char *text = read_text("conf/smld.conf");

	for (char *at = text; (at = strstr(at, "\t# ")) != NULL;) {
		at[1] = ' ';
	}
	*strstr(text, "# port1:") = *strstr(text, "# socket_group") = ' ';
	struct settings *settings = load(text);

	CU_ASSERT_EQUAL(settings_port_count(settings), 2);
	CU_ASSERT_EQUAL(settings->port.mtu, 9000);
	settings_free(settings);
}

static void
test_every_key_is_documented_with_its_default(void)
{
	const char *manual = read_text("docs/configuration.md");

	for (size_t i = 0; i < config_key_count; i++) {
		const struct key *key = &config_keys[i];
		const char *dot = strchr(key->path, '.');
		const char *field = (const char *)&config_defaults + key->offset;
		struct settings *settings;
		const char *value;
		char text[256];
		int length;

		length = snprintf(text, sizeof(text), "| `%s` | `", key->path);
		value = strstr(manual, text);
		if (value == NULL) {
			printf("docs/configuration.md lacks %s\n", key->path);
			CU_FAIL("undocumented key");
			continue;
		}
		value += length;
		length = (int)strcspn(value, "`");
		if (dot == NULL) {
			snprintf(text, sizeof(text), "%s = %.*s;", key->path, length, value);
		} else {
			snprintf(text, sizeof(text), "%.*s: { %s = %.*s; };",
				 (int)(dot - key->path), key->path, dot + 1, length, value);
		}
		settings = load(text);
		value = (const char *)settings + key->offset;
		if (key->capacity == 0 &&
		    (key->type == VALUE_STRING || key->type == VALUE_ENDPOINT)) {
			CU_ASSERT_STRING_EQUAL(*(char *const *)value, *(char *const *)field);
		} else {
			CU_ASSERT(is_default(settings));
		}
		settings_free(settings);
	}
}

static void
test_values_that_follow_from_others(void)
{
	struct settings *settings =
		load("lcores: { cpus = [5, 6]; }; testing: { loss_percent = 10; };"
		     "switchml: { threads = 4; max_outstanding_packets = 254; };");

	CU_ASSERT_EQUAL(settings->lcores.count, 2);
	CU_ASSERT_EQUAL(settings->testing.loss_percent, 10);
	CU_ASSERT_EQUAL(settings->switchml.max_outstanding_packets, 252);
	settings_free(settings);
}

static void
test_unknown_keys_get_the_nearest_known_one(void)
{
	REFUSED("port: {\n mut = 9000;\n};", 2, "is port.mtu");
	REFUSED("port: { MTU = 9000; };", 1, "is port.mtu");
	REFUSED("log-level = \"info\";", 1, "is log_level");
	REFUSED("verison = 1;", 1, "is version");
	REFUSED("memory: { window = 64; };", 1, "is memory.window_kib");
	REFUSED("metrics: { prot = 1; };", 1, "is metrics.port");
	REFUSED("mtu = 9000;", 1, "port: { mtu = ...; };");
	REFUSED("port_mtu = 9000;", 1, "port: { mtu = ...; };");
	REFUSED("control: { mtu = 9000; };", 1, "port: { mtu = ...; };");
	REFUSED("port: { socket = \"x\"; };", 1, "socket, outside any section");
	REFUSED("\naggregators: { serve = true; };", 2, "is aggregator,");
	REFUSED("port: { lcores: { count = 2; }; };", 1, "lcores, at the top level");
	REFUSED("port: { version = 1; };", 1, "version, outside any section");
	REFUSED("lcores = 2;", 1, "lcores: { count = ...; };");
	REFUSED("a123456789a123456789a123456789a123456789a123456789a123456789a123456789 = 1;", 1,
		"unknown key");
}

static void
test_wrong_types_and_values(void)
{
	REFUSED("port: { mtu = \"9000\"; };", 1, "whole number from 576 to 9600");
	REFUSED("port: { mtu = 9000.0; };", 1, "whole number");
	REFUSED("port: { mtu = 9601; };", 1, "9601");
	REFUSED("port: { vlan = -1; };", 1, "-1");
	REFUSED("port: { vlan = true; };", 1, "true");
	REFUSED("port: { udp_port = 65521; };", 1, "65520");
	REFUSED("port: { steering = \"fast\"; };", 1, "\"single\"");
	REFUSED("port: { address = \"10.0.0.1\"; };", 1, "prefix length");
	REFUSED("port: { address = \"10.0.0.1/33\"; };", 1, "prefix length");
	REFUSED("port: { address = \"10.0.0.1/24x\"; };", 1, "prefix length");
	REFUSED("port: { address = \"224.0.0.1/24\"; };", 1, "unicast");
	REFUSED("control: { listen = \"ff02::1\"; };", 1, "IPv4");
	REFUSED("control: { listen = \"010.0.0.1\"; };", 1, "IPv4");
	REFUSED("lcores: { shared = 1; };", 1, "true or false");
	REFUSED("lcores: { cpus = 3; };", 1, "is a list");
	REFUSED("lcores: { cpus = [\"0-3\"]; };", 1, "whole number");
	REFUSED("lcores: { cpus = [0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16]; };", 1, "at most 16");
	REFUSED("memory: { hugepages = \"yes\"; };", 1, "\"auto\"");
	REFUSED("aggregator: { use = [\"a:65536\"]; };", 1, "host:port");
	REFUSED("aggregator: { use = [\"a, b\"]; };", 1, "host:port");
	REFUSED("aggregator: { use = [\"10.0.0.256\"]; };", 1, "host:port");
	REFUSED("testing: { loss_percent = 100.5; };", 1, "0 to 100");
	REFUSED("socket = \"\";", 1, "socket");
	REFUSED("socket: { a = 1; };", 1, "a section");
	REFUSED("host_name = \"a\\n\\x1b[2J\";", 1, "a\\x0a\\x1b[2J");
	REFUSED("host_name = \"caf\xe9\";", 1, "UTF-8");
	REFUSED("version = \"1\";", 1, "version = 1");
	REFUSED("future = 1;\nversion = 2;", 2, "upgrade");
}

static void
test_the_socket_leaves_room_for_its_statistics_twin(void)
{
	char text[256];

	snprintf(text, sizeof(text), "socket = \"/%0100d\";", 0);
	ACCEPTED(text);
	snprintf(text, sizeof(text), "socket = \"/%0101d\";", 0);
	expect_refusal(text, strlen(text), 1, "101 bytes");
}

#define SECOND "port1: { device = \"y\"; address = \"10.1.0.1/24\"; "

static void
test_further_ports(void)
{
	struct settings *s = load("port7: { device = \"udp\"; address = \"10.7.0.1/24\"; mtu = "
				  "2000; };\nport2: { };\n" SECOND "};\n" NIC
				  "mtu = 9000; vlan = 5; dscp = 26; };");

	CU_ASSERT(settings_port_count(s) == 3 && s->lcores.count == 3);
	CU_ASSERT(s->ports[1].mtu == 9000 && s->ports[1].dscp == 26 && s->ports[1].vlan == 0);
	CU_ASSERT(s->ports[2].section == 7 && s->ports[2].mtu == 2000);
	s->lcores.count = 8;
	CU_ASSERT(settings_port_lcores(s, 1).first == 3 && settings_port_lcores(s, 1).count == 3);
	CU_ASSERT(settings_port_lcores(s, 2).first == 6 && settings_port_lcores(s, 2).count == 2);
	s->lcores.count = 2;
	CU_ASSERT(settings_port_lcores(s, 1).first == 0 && settings_port_lcores(s, 2).first == 1);
	settings_free(s);

	ACCEPTED(NIC "};" SECOND "}; lcores: { count = 32; };");
	REFUSED(NIC "};" SECOND "};\nlcores: { count = 33; };", 2, "at most 32");
	REFUSED(NIC "};" SECOND "\nmtu = 5; };", 2, "port1.mtu cannot be 5");
	REFUSED(NIC "};" SECOND "\ngateway = \"10.0.0.9\"; };", 2, "port1.gateway is outside");
	REFUSED(NIC "};" SECOND "\npacking = true; };", 2, "all ports");
	REFUSED(NIC "};" SECOND "\nmut = 1; };", 2, "port.mtu");
	REFUSED("\n" SECOND "};", 2, "needs a first port");
	REFUSED(NIC "};\nport1: { mtu = 9000; };", 2, "has no device");
	REFUSED(NIC "};\nport1 = 1;", 2, "is a section");
	REFUSED(NIC "};\nport16: { };", 2, "port15");
	REFUSED(NIC "};\nport0: { };", 2, "port15");
	REFUSED(NIC "};" SECOND "};\nport2: { device = \"Y,a=1\"; address = \"10.2.0.1/24\"; };", 2,
		"same device as port1.device");
	REFUSED(NIC "};" SECOND "};\nport2: { device = \"z\"; address = \"10.1.0.1/24\"; };", 2,
		"is also port1.address");
	REFUSED("port: { device = \"udp\"; };\nport1: { device = \"udp\"; };", 2, "give both");
}

static void
test_verbs(void)
{
	struct settings *s = load("port: { device = \"udp\"; mtu = 9000; }; lcores: { count = 4; };"
				  "port1: { device = \"verbs,device=a\"; };"
				  "port2: { device = \"verbs,device=b\"; mtu = 2000; };");

	CU_ASSERT(s->ports[1].mtu == 0 && s->ports[2].mtu == 2000);
	CU_ASSERT(settings_port_lcores(s, 0).count == 4 && settings_port_lcores(s, 1).count == 2);
	CU_ASSERT(settings_port_lcores(s, 1).first == 0 && settings_port_lcores(s, 2).first == 2);
	settings_free(s);
	REFUSED("port: { device = \"verbs\"; vlan = 5; };", 1, "with port.device = \"verbs\"");
	REFUSED("port: { device = \"verbs\"; }; switchml: { controller = \"c\"; };", 1,
		"own frames");
	REFUSED("port: { device = \"verbs\"; };\nport1: { device = \"verbs\"; };", 2,
		"same device");
}

static void
test_impossible_combinations(void)
{
	REFUSED("port: {\ndevice = \"x\"; };", 2, "needs an address");
	REFUSED("port: { address = \"10.0.0.1/24\"; };", 1, "port.device");
	REFUSED("aggregator: { serve = true; };", 1, "port.device");
	REFUSED("switchml: { controller = \"c\"; };", 1, "port.device");
	REFUSED("port: { device = \"x\"; address = \"10.0.0.0/24\"; };", 1, "network");
	REFUSED("port: { device = \"x\"; address = \"10.0.0.3/30\"; };", 1, "broadcast");
	ACCEPTED("port: { device = \"x\"; address = \"10.0.0.0/31\"; gateway = \"10.0.0.1\"; };");
	ACCEPTED("port: { device = \"x\"; address = \"10.0.0.9/32\"; gateway = \"10.0.0.1\"; };");
	REFUSED(NIC "\ngateway = \"10.0.1.1\"; };", 2, "outside the subnet");
	REFUSED(NIC "gateway = \"10.0.0.1\"; };", 1, "own address");
	REFUSED("lcores: { count = 1; cpus = [1, 2]; };", 1, "lists 2");
	REFUSED("lcores: { cpus = [1, 2, 1]; };", 1, "CPU 1 twice");
	REFUSED(NIC "}; aggregator: { use = [\"a\", \"a\"]; };", 1, "twice");
	REFUSED("control: { seal = true; };", 1, "control.key_file");
	REFUSED("metrics: { port = 7730; };", 1, "control.port");
	REFUSED("metrics: { port = 7730; }; control: { listen = \"::\"; };", 1, "control.port");
	ACCEPTED("metrics: { port = 7730; }; control: { listen = \"fd00::1\"; };");
	REFUSED("switchml: { packet_elements = 128; };", 1, "64 or 256");
	REFUSED("switchml: { threads = 2; worker_port = 65535; };", 1, "65534");
	REFUSED("switchml: { threads = 4; max_outstanding_packets = 2; };", 1, "4 to 4680");
	REFUSED("switchml: { threads = 4; max_outstanding_packets = 4684; };", 1, "4 to 4680");
	ACCEPTED("switchml: { threads = 4; max_outstanding_packets = 4680; };");
	REFUSED("switchml: { max_outstanding_packets = 8192; };", 1, "1 to 8191");
	ACCEPTED("switchml: { max_outstanding_packets = 8191; };");
	REFUSED(NIC "mtu = 1061; }; switchml: { controller = \"c\"; };", 1, "1062");
	REFUSED(NIC "udp_port = 3985; }; switchml: { controller = \"c\"; };", 1, "overlap");
	ACCEPTED(NIC "udp_port = 3984; }; switchml: { controller = \"c\"; };");
}

static void
test_what_libconfig_would_misread(void)
{
	REFUSED("port: {\nmtu = 4294976296; };", 2, "too large"); /* 2^32 + 9000 */
	REFUSED("port: { mtu = -4294958296; };", 1, "too large");
	REFUSED("port: { mtu = 0x100002328; };", 1, "too large");
	REFUSED("port: { mtu = 4294976296vlan = 1; };", 1, "too large");
	REFUSED("port: { mtu = 18446744073709560616L; };", 1, "too large");
	REFUSED("port: { vlan = 010; };", 1, "leading zero");
	REFUSED("\0#\0\n", 1, "UTF-16");
	REFUSED("#\n\0port: { mtu = 9000; };", 2, "NUL");
	REFUSED("\xff\xfe#\0\n\0", 1, "UTF-16");
	REFUSED("socket = \"a\\x00b\";", 1, "\\x00");
	REFUSED("\n/* port: { mtu = 9000; };", 2, "not closed");
	REFUSED("socket = \"a;\nhost_name = \"b;\n", 1, "not closed");
	REFUSED("socket = \"a\\", 1, "not closed");
	REFUSED("eal: { args = [\"-a\"\n \"-b\"]; };", 1, "comma");
	REFUSED("@include \"/\"", 1, "@include");
	REFUSED("# old Mac line ends\r@include \"/\"", 2, "@include");
	REFUSED("/* two\nlines */ port: { vlan = 010; };", 2, "leading zero");
}

static void
test_text_in_quotes_is_kept_as_it_is(void)
{
	struct settings *settings =
		load("host_name =\xc2\xa0\"\xc2\xa0\xef\xbb\xbf 010 /* @include \\\" \\\\x00\";"
		     "testing: { loss_percent = .05; };");

	CU_ASSERT_STRING_EQUAL(settings->host_name,
			       "\xc2\xa0\xef\xbb\xbf 010 /* @include \" \\x00");
	CU_ASSERT_EQUAL(settings->testing.loss_percent, 0.05);
	settings_free(settings);
}

static void
test_syntax_errors(void)
{
	REFUSED("port: {\n address = 10.0.0.1/24;\n};", 2, "double quotes");
	REFUSED("port: {\n device = 0000:3b:00.0;\n};", 2, "double quotes");
	REFUSED("port.mtu = 9000;", 1, "section: {");
	REFUSED("log_level = 'info';", 1, "double quotes");
	REFUSED("log_level = \xe2\x80\x9cinfo\xe2\x80\x9d;", 1, "double quotes");
	REFUSED("port: {\n mtu = 9000;\n", 2, "ends too early");
	REFUSED("version =\n\n# The NIC.\nport: { mtu = 9000; };", 4, "have a value");
	REFUSED("lcores:\nport: { mtu = 9000; };", 2, "have a value");
	REFUSED("port: {\n mtu = ;\n};", 2, "have a value");
	REFUSED("port: {\n mtu = # later\n};", 3, "have a value");
	ACCEPTED("lcores:\n{ shared = # for now\n true; count =\n 2; };");
	REFUSED("port: {};\nport: {};", 2, "once");
	REFUSED("lcores: { cpus = [1, \"2\"]; };", 1, "only numbers");
}

static void
test_every_problem_is_reported(void)
{
	static const char text[] = "a = 1;\nport: { mtu = 1; };\nlog_level = 3;";

	CU_ASSERT_PTR_NULL(load_bytes(text, strlen(text)));
	CU_ASSERT(strstr(g_report, ":1: ") && strstr(g_report, ":2: ") && strstr(g_report, ":3: "));
}

static void
test_files_that_cannot_be_read(void)
{
	CU_ASSERT(load_path("conf") == NULL && strstr(g_report, "conf: Is a directory") != NULL);
	CU_ASSERT(load_path("conf/no\nne") == NULL &&
		  strstr(g_report, "no\\x0ane: No such") != NULL);
	CU_ASSERT(load_path("/dev/zero") == NULL && strstr(g_report, "1 MiB") != NULL);
}

RUN_TESTS(TEST(test_a_version_1_file_loads), TEST(test_the_way_a_file_is_saved_changes_nothing),
	  TEST(test_the_shipped_file_holds_the_defaults), TEST(test_the_shipped_examples_load),
	  TEST(test_every_key_is_documented_with_its_default),
	  TEST(test_values_that_follow_from_others),
	  TEST(test_unknown_keys_get_the_nearest_known_one), TEST(test_wrong_types_and_values),
	  TEST(test_the_socket_leaves_room_for_its_statistics_twin),
	  TEST(test_impossible_combinations), TEST(test_further_ports), TEST(test_verbs),
	  TEST(test_what_libconfig_would_misread), TEST(test_text_in_quotes_is_kept_as_it_is),
	  TEST(test_syntax_errors), TEST(test_every_problem_is_reported),
	  TEST(test_files_that_cannot_be_read))
