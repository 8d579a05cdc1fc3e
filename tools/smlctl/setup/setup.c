/* SPDX-License-Identifier: Apache-2.0 */
/* smlctl setup */
#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/choose.h"
#include "tools/smlctl/setup/config_plan.h"
#include "tools/smlctl/setup/device.h"
#include "tools/smlctl/setup/guards.h"
#include "tools/smlctl/setup/nic.h"
#include "tools/smlctl/setup/service.h"
#include "tools/smlctl/setup/teardown.h"

#include <signal.h>

struct setup {
	struct request request;
	struct network network; /* before any change */
	struct record before;	/* its config is NULL on an instance's first run */
	struct record record;
	const char *old_text; /* of the configuration file */
	bool restart;
	bool restarted;
};

static volatile sig_atomic_t interrupted;

static void
note_interrupt(int signal_number)
{
	interrupted = 1;
}

static int
read_request(const struct invocation *invocation, struct request *request)
{
	struct subnet subnet;
	int status;

	*request = (struct request){
		.nic = invocation->arguments[0],
		.address = option_text(invocation, "address"),
		.gateway = option_text(invocation, "gateway"),
		.add = option_given(invocation, "add"),
		.vf = option_given(invocation, "vf"),
		.no_iommu = option_given(invocation, "no-iommu"),
		.shared = option_given(invocation, "shared"),
		.force = option_given(invocation, "force"),
	};
	if (request->shared && (request->vf || request->no_iommu)) {
		return fail(EXIT_USAGE,
			    "--shared binds nothing, so it goes with neither --vf nor --no-iommu.");
	}
	if (request->address != NULL && !subnet_parse(request->address, &subnet)) {
		return fail(EXIT_USAGE,
			    "--address takes an IPv4 address with its prefix, such as 10.0.0.1/24, "
			    "not '%s'.",
			    request->address);
	}
	if (request->gateway != NULL && !subnet_parse(textf("%s/32", request->gateway), &subnet)) {
		return fail(EXIT_USAGE, "--gateway takes an IPv4 address, not '%s'.",
			    request->gateway);
	}
	status = option_integer(invocation, "mtu", MIN_MTU, MAX_MTU, &request->mtu);
	status = status == EXIT_OK
			 ? option_integer(invocation, "lcores", 1, MAX_LCORES, &request->lcores)
			 : status;
	return status == EXIT_OK ? instance_from_option(invocation, &request->instance) : status;
}

static int
plan(struct setup *setup)
{
	struct record *record = &setup->record;
	int status = network_read(&setup->network);
	const char *written;

	if (status == EXIT_OK) {
		status = choose_setup(&setup->network, &setup->request, &setup->before);
	}
	*record = setup->before;
	if (status == EXIT_OK) {
		status = config_plan(&setup->network, &setup->before, &setup->request,
				     &record->config);
	}
	if (status != EXIT_OK) {
		return status;
	}
	written = text_of(record->config, "written");
	setup->old_text = file_text(instance_config_path(record->instance));
	setup->restart = !record->complete || !same(setup->old_text, written) ||
			 !same(text_of(setup->before.config, "written"), written);
	return setup->restart ? guard_running_jobs(record->instance, setup->request.force)
			      : EXIT_OK;
}

static json_t *
planned_values(const struct record *record)
{
	const char *problem;

	return config_parse(text_of(record->config, "written"), &problem);
}

static int
save_record(struct setup *setup)
{
	return record_save(&setup->record);
}

/* A virtual function's PCI address is only a prediction until the function exists. */
static int
create_vf(struct setup *setup)
{
	const char *expected = setup->record.device;
	int status = setup->record.vf ? device_create_vf(&setup->record) : EXIT_OK;

	if (status != EXIT_OK || same(setup->record.device, expected)) {
		return status;
	}
	setup->record.config = setup->before.config;
	status = config_plan(&setup->network, &setup->record, &setup->request,
			     &setup->record.config);
	return status == EXIT_OK ? save_record(setup) : status;
}

static int
write_config(struct setup *setup)
{
	const char *path = file_real_path(instance_config_path(setup->record.instance));
	const char *complaint = NULL;
	int status = config_save(&setup->record);

	if (status == EXIT_OK && !change_is_dry_run()) {
		complaint = program_run(ARGV("smld", "--check", "-c", path)).complaint;
	}
	return complaint != NULL ? fail(EXIT_FAILED, "%s", complaint) : status;
}

static int
acquire_device(struct setup *setup)
{
	return device_acquire(&setup->record, planned_values(&setup->record));
}

static int
install_service(struct setup *setup)
{
	return service_install(&setup->record, planned_values(&setup->record));
}

static int
start_service(struct setup *setup)
{
	setup->restarted = setup->restart;
	return service_start(setup->record.instance, setup->restart);
}

static int
finish(struct setup *setup)
{
	setup->record.complete = true;
	return change_is_dry_run() ? EXIT_OK : save_record(setup);
}

/* A failed second run goes back to the first one's set-up, not to the bare host. */
static int
roll_back(struct setup *setup)
{
	struct record *before = &setup->before;
	const char *path = instance_config_path(before->instance);
	int status;

	if (!before->complete && before->port > 0) {
		setup->record.config = before->config;
		return teardown_further(&setup->record, setup->old_text);
	}
	if (!before->complete) {
		return teardown_undo(&setup->record);
	}
	status = setup->old_text != NULL ? change_file(path, setup->old_text) : change_remove(path);
	status = status == EXIT_OK ? record_save(before) : status;
	if (status == EXIT_OK && setup->restart) {
		status = device_acquire(before, config_values(before->instance));
		status = status == EXIT_OK
				 ? service_install(before, config_values(before->instance))
				 : status;
	}
	return status == EXIT_OK && setup->restarted ? service_start(before->instance, true)
						     : status;
}

static int
apply(struct setup *setup)
{
	static int (*const steps[])(struct setup *) = {
		save_record,	 create_vf,	write_config, acquire_device,
		install_service, start_service, finish,	      NULL,
	};
	struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART};
	int status = EXIT_OK;

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	for (int i = 0; status == EXIT_OK && steps[i] != NULL; i++) {
		status = interrupted ? fail(EXIT_FAILED, "interrupted.") : steps[i](setup);
	}
	if (status != EXIT_OK && !change_is_dry_run()) {
		output_use_json(false); /* the JSON output holds only the first failure */
		warning("undoing the changes.");
		if (roll_back(setup) == EXIT_OK) {
			warning("the host is as it was before.");
		}
	}
	return status;
}

static void
report(const struct record *record, bool json)
{
	const json_t *values = config_of_port(planned_values(record), record->port);
	const char *unit = instance_unit(record->instance);
	const char *socket = config_socket(values);
	const char *address = text_of(values, "port.address");
	long mtu = config_number(values, "port.mtu", DEFAULT_MTU);

	if (json) {
		print_json(keep(json_pack(
			"{s:b, s:s, s:s, s:s, s:s, s:i, s:s, s:s, s:O}", "dry_run",
			change_is_dry_run(), "unit", textf("%s.service", unit), "mode",
			mode_name(record->mode), "device", text_of(values, "port.device"),
			"address", address, "mtu", (int)mtu, "socket", socket, "config",
			instance_config_path(record->instance), "changes", change_log())));
	} else if (change_is_dry_run()) {
		print_line("Nothing was changed.");
	} else {
		print_line("%s is running at %s with an MTU of %ld, and starts at boot.", unit,
			   address, mtu);
		if (record->instance[0] != '\0') {
			print_line("Its clients need SML_SOCKET=%s.", socket);
		}
		if (text_of(values, "socket_group")[0] == '\0') {
			print_line("To let a user in: usermod -aG " CLIENT_GROUP " USER");
		}
	}
}

static int
run(const struct invocation *invocation)
{
	struct setup setup = {0};
	int status = read_request(invocation, &setup.request);

	change_begin(option_given(invocation, "dry-run"), invocation->json);
	status = status == EXIT_OK ? change_take_host("setup") : status;
	status = status == EXIT_OK ? plan(&setup) : status;
	if (status != EXIT_OK) {
		return status;
	}
	if (!invocation->json) {
		print_line("Setting up %s for %s, in %s mode:", nic_label(setup.record.nic),
			   instance_unit(setup.record.instance), mode_name(setup.record.mode));
	}
	status = apply(&setup);
	if (status == EXIT_OK) {
		report(&setup.record, invocation->json);
	}
	return status;
}

static const struct command setup = {
	.name = "setup",
	.arguments = "NIC",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "Give a NIC to the daemon, now and after each boot",
	.description =
		"NIC is an interface or a PCI address. It moves to vfio-pci with its address,\n"
		"MTU and gateway; a Mellanox card stays with its driver. A failure undoes every\n"
		"change, and so does 'smlctl teardown'. A second NIC gets a daemon of its own,\n"
		"unless --add gives it to the first one's, so that one job uses both.",
	.options =
		{
			{"dry-run", NULL, "print the changes and make none", 'n'},
			{"add", NULL, "as a further NIC of a daemon that has one", 0},
			{"address", "IP/BITS", "the daemon's address, instead of the NIC's", 0},
			{"gateway", "IP", "the router to other subnets", 0},
			{"mtu", "BYTES", "instead of the NIC's", 0},
			{"lcores", "N", "CPUs for each NIC (one for each 25 Gb/s)", 0},
			{"vf", NULL, "create and use a virtual function; needs --address", 0},
			{"shared", NULL, "leave the NIC and its other traffic with the kernel", 0},
			{"no-iommu", NULL, "go without DMA protection if there is no IOMMU", 0},
			{"instance", "NAME", "for smld@NAME instead of smld", 0},
			{"force", NULL, "go on although the NIC or the daemon is in use", 0},
		},
	.run = run,
};

REGISTER_COMMAND(setup)
