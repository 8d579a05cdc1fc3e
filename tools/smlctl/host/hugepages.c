/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/hugepages.h"

#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/values.h"

#include <sys/param.h>
#include <unistd.h>

#define OVERHEAD_MIB 64 /* DPDK's own memory and the driver's queues */

long
hugepages_needed(const json_t *values)
{
	const json_t *choice = json_object_get(values, "memory.hugepages");
	long buffers_mib = config_number(values, "memory.buffers_mib", DEFAULT_BUFFERS_MIB);
	long total_mib = OVERHEAD_MIB + config_lcore_count(values) * buffers_mib;

	if (json_is_boolean(choice) ? json_is_false(choice) : config_pci_address(values) == NULL) {
		return 0;
	}
	return howmany(total_mib, HUGEPAGE_MIB);
}

const char *
hugepages_path(long node, long page_mib, const char *counter)
{
	return textf("%s/hugepages/hugepages-%ldkB/%s",
		     node >= 0 ? textf("/sys/devices/system/node/node%ld", node) : "/sys/kernel/mm",
		     page_mib * 1024, counter);
}

static int
resize_pool(const char *account, const char *pool, long pages)
{
	long held = file_number(account, 0);
	long others = MAX(file_number(pool, 0) - held, 0);
	int status;

	if (held == pages && file_number(pool, 0) >= pages) {
		return EXIT_OK;
	}
	status = change_attribute(pool, textf("%ld", others + pages));
	if (status != EXIT_OK || change_is_dry_run()) {
		return status;
	}
	/* The kernel grants what it can and reports no error. */
	held = MIN(MAX(file_number(pool, 0) - others, 0), pages);
	status = held > 0 ? change_file(account, textf("%ld\n", held)) : change_remove(account);
	if (held < pages) {
		return fail(
			EXIT_FAILED,
			"the kernel found only %ld of %ld hugepages; free some memory or reboot, "
			"or lower memory.buffers_mib.",
			held, pages);
	}
	return status;
}

int
hugepages_reserve(const char *instance, int port, long node, long pages)
{
	int lock = change_lock("hugepages");
	int status = resize_pool(
		textf(VOLATILE_FOLDER "/%s.hugepages%.0d", instance_unit(instance), port),
		hugepages_path(node, HUGEPAGE_MIB, "nr_hugepages"), pages);

	if (lock >= 0) {
		close(lock);
	}
	return status;
}
