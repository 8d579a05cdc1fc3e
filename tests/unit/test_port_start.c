/* SPDX-License-Identifier: Apache-2.0 */
/* What is decided before DPDK starts: device arguments, CPUs, and whether a card is usable. */
#include "flow/compat.h"
#include "flow/ethdev/claim.h"
#include "flow/ethdev/devargs.h"
#include "flow/packet/options.h"
#include "flow/placement.h"
#include "harness.h"
#include "scratch.h"
#include "util/card.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NIC "0000:3b:00.0"

static struct devargs devargs;
static struct packet_options options;
static struct placement placement;
static struct error error;

static int
parse(const char *device, uint32_t mtu)
{
	struct nic_config config = {.port = {.device = device, .mtu = mtu}, .lcores = 3};

	return devargs_parse(&config, &devargs, &error);
}

static int
parse_packet(const char *device, uint32_t mtu)
{
	struct nic_config config = {.port = {.device = device, .mtu = mtu}, .lcores = 3};

	return packet_options_parse(&config, &options, &error);
}

static unsigned long
argument(const char *key)
{
	const char *found = strstr(devargs.text, key);

	if (found == NULL)
		abort();
	return strtoul(found + strlen(key), NULL, 10);
}

static bool
fails_with(int result, const char *text)
{
	return result < 0 && strstr(error.text, text) != NULL;
}

static void
af_packet_rings_suit_every_mtu(void)
{
	const struct tpacket_req *ring = &options.ring;

	for (uint32_t mtu = 576; mtu <= 9600; mtu++) {
		CU_ASSERT_EQUAL_FATAL(parse_packet("net_af_packet0,iface=eth0,gso=0", mtu), 0);
		CU_ASSERT(ring->tp_frame_nr * ring->tp_frame_size <= 8 << 20);
		/* The kernel puts the IP header 80 bytes into a slot. */
		CU_ASSERT(ring->tp_frame_size >= mtu + 80);
		CU_ASSERT_EQUAL(ring->tp_block_size % (unsigned)getpagesize(), 0);
		CU_ASSERT_EQUAL(ring->tp_block_size % ring->tp_frame_size, 0);
		CU_ASSERT_EQUAL(ring->tp_frame_nr * ring->tp_frame_size,
				ring->tp_block_nr * ring->tp_block_size);
	}
	CU_ASSERT_EQUAL(options.sockets, 3);
	CU_ASSERT_STRING_EQUAL(options.interface, "eth0");
}

/* The driver numbers every slot of every ring, both ways, in 16 bits. */
static void
memif_rings_never_share_slots(void)
{
	for (uint32_t mtu = 576; mtu <= 9600; mtu++) {
		CU_ASSERT_EQUAL_FATAL(parse("net_memif0", mtu), 0);
		CU_ASSERT_FATAL(2 * MEMIF_QUEUES << argument("rsize=") <= 65536);
	}
	CU_ASSERT_EQUAL(parse("net_memif0,rsize=11", 1500), 0);
	CU_ASSERT(fails_with(parse("net_memif0,rsize=12", 1500), "write 11 or less"));
}

static void
given_arguments_are_kept_unless_they_cannot_work(void)
{
	CU_ASSERT_EQUAL(parse("net_memif0,role=server,socket=/tmp/m,rsize=5", 9000), 0);
	CU_ASSERT_STRING_EQUAL(
		devargs.text,
		"net_memif0,role=server,socket=/tmp/m,rsize=5,socket-abstract=no,bsize=9664");
	CU_ASSERT(devargs.memif.is_server && devargs.memif.is_file);
	CU_ASSERT(fails_with(parse("net_memif0,bsize=2048", 1500), "leave bsize out"));
	CU_ASSERT(fails_with(parse("net_memif0,rsize=11,bsize=40000", 1500), "2 GiB"));
	CU_ASSERT(fails_with(parse("net_memif0,role=boss", 1500), "role=server"));
	CU_ASSERT(fails_with(parse_packet("net_af_packet0,iface=a,framesz=0", 1500),
			     "leave framesz out"));
	CU_ASSERT_EQUAL(parse_packet("net_af_packet0,gso=1,iface=a", 1500), 0);
	CU_ASSERT(options.gso && strcmp(options.interface, "a") == 0);
	CU_ASSERT_EQUAL(parse_packet("net_af_packet0,iface=a,gso=0,qpairs=2,qdisc_bypass=1,framesz="
				     "4096,blocksz=4096,framecnt=512",
				     1500),
			0);
	CU_ASSERT(!options.gso && options.sockets == 2 && options.bypasses_qdisc);
	CU_ASSERT(options.ring.tp_frame_size == 4096 && options.ring.tp_frame_nr == 512);
	CU_ASSERT(fails_with(parse_packet("net_af_packet0,iface=a,gro=1", 1500), "takes iface"));
	CU_ASSERT(fails_with(parse_packet("net_af_packet0", 1500), "iface=NAME"));
	CU_ASSERT(fails_with(parse("net_tap0,remote=a_name_that_is_too_long", 1500), "too long"));
}

static void
a_pci_address_is_written_as_sysfs_does(void)
{
	CU_ASSERT_EQUAL(parse("3B:00.0,mprq_en=1", 1500), 0);
	CU_ASSERT_EQUAL(devargs.kind, DEVICE_PCI);
	CU_ASSERT_STRING_EQUAL(devargs.text, NIC ",mprq_en=1");
}

static cpu_set_t
cpus(unsigned mask)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	for (int cpu = 0; cpu < 32; cpu++)
		if (mask >> cpu & 1)
			CPU_SET(cpu, &set);
	return set;
}

static bool
is(const cpu_set_t *set, unsigned mask)
{
	cpu_set_t expected = cpus(mask);

	return CPU_EQUAL(set, &expected);
}

/* Two nodes of two cores: 0 and 1 are the NIC's, and CPU n + 4 shares a core with CPU n. */
static int
place(const struct settings *settings, unsigned allowed)
{
	struct topology topology = {cpus(allowed), cpus(0x33 & allowed), cpus(0xf0)};

	return placement_choose(settings, &topology, &placement, &error);
}

static void
workers_take_whole_cores_near_the_nic(void)
{
	CU_ASSERT_EQUAL(place(&(struct settings){.lcores.count = 2}, 0xff), 0);
	CU_ASSERT(is(&placement.workers[0], 0x02) && is(&placement.workers[1], 0x01));
	CU_ASSERT(is(&placement.control, 0x30));
	CU_ASSERT_EQUAL(place(&(struct settings){.lcores.count = 2}, 0x0d), 0);
	CU_ASSERT(is(&placement.workers[0], 0x01) && is(&placement.workers[1], 0x08));
	CU_ASSERT(is(&placement.control, 0x04));
}

static void
each_ports_workers_are_near_their_own_nic(void)
{
	struct settings settings = {.ports = {{.device = "a"}, {.device = "b"}}, .lcores.count = 4};
	struct topology topologies[] = {{cpus(0xff), cpus(0x33), cpus(0xf0)},
					{cpus(0xff), cpus(0xcc), cpus(0xf0)}};

	CU_ASSERT_EQUAL(placement_choose(&settings, topologies, &placement, &error), 0);
	CU_ASSERT(is(&placement.workers[0], 0x02) && is(&placement.workers[1], 0x01));
	CU_ASSERT(is(&placement.workers[2], 0x08) && is(&placement.workers[3], 0x04));
	settings.lcores.shared = true;
	CU_ASSERT_EQUAL(placement_choose(&settings, topologies, &placement, &error), 0);
	CU_ASSERT(is(&placement.workers[1], 0x33) && is(&placement.workers[2], 0xcc));
}

static void
cpus_are_shared_only_when_asked_or_by_the_control_thread(void)
{
	CU_ASSERT_EQUAL(place(&(struct settings){.lcores.count = 2}, 0x03), 0);
	CU_ASSERT(is(&placement.control, 0x03));
	CU_ASSERT(fails_with(place(&(struct settings){.lcores.count = 3}, 0x03), "lcores.shared"));
	CU_ASSERT_EQUAL(place(&(struct settings){.lcores = {.count = 3, .shared = true}}, 0x06), 0);
	CU_ASSERT(is(&placement.workers[2], 0x06));
}

static void
given_cpus_are_used_if_they_exist(void)
{
	struct settings settings = {.lcores = {.count = 1, .cpus = {3}, .cpu_count = 1}};

	CU_ASSERT_EQUAL(place(&settings, 0x0c), 0);
	CU_ASSERT(is(&placement.workers[0], 0x08) && is(&placement.control, 0x04));
	settings.lcores.cpus[0] = CPU_SETSIZE - 1;
	CU_ASSERT(fails_with(place(&settings, 0x0c), "cpuset"));
}

static int
check_bound_to(const char *driver)
{
	unlink(NIC "/driver");
	CU_ASSERT_EQUAL(symlink(driver, NIC "/driver"), 0);
	return claim_check_pci(NIC, ".", &error);
}

static void
each_state_of_a_pci_device_names_its_fix(void)
{
	scratch_enter();
	CU_ASSERT(fails_with(claim_check_pci(NIC, ".", &error), "no PCI device " NIC));
	CU_ASSERT(mkdir(NIC, 0700) == 0 && symlink("../groups/7", NIC "/iommu_group") == 0);
	CU_ASSERT(fails_with(claim_check_pci(NIC, ".", &error), "no driver"));
	CU_ASSERT(fails_with(check_bound_to("../drivers/i40e"), "bound to i40e"));
	CU_ASSERT(fails_with(check_bound_to("../drivers/vfio-pci"), "cannot open ./7"));
	scratch_write("noiommu-7", "");
	CU_ASSERT_EQUAL(check_bound_to("../drivers/vfio-pci"), 0);

	scratch_write(NIC "/vendor", "0x15b3\n");
	CU_ASSERT(fails_with(check_bound_to("../drivers/vfio-pci"), "-b mlx5_core " NIC));
	CU_ASSERT(fails_with(check_bound_to("../drivers/mlx5_core"), "ib_uverbs"));
	CU_ASSERT_EQUAL(mkdir(NIC "/infiniband_verbs", 0700), 0);
	CU_ASSERT_EQUAL(check_bound_to("../drivers/mlx5_core"), 0);
	scratch_write(NIC "/vendor", "0x1414\n");
	CU_ASSERT(fails_with(check_bound_to("../drivers/vfio-pci"), "-b mana " NIC));
	CU_ASSERT_EQUAL(check_bound_to("../drivers/mana"), 0);
	scratch_leave();
}

static int
prepare(const char *arguments)
{
	snprintf(devargs.text, sizeof(devargs.text), "%s", arguments);
	return claim_prepare_card(NIC, ".", devargs.text, &error);
}

static void
ice_needs_its_package_and_ena_an_interrupt_or_polling(void)
{
	scratch_enter();
	scratch_write(NIC "/vendor", "0x8086\n");
	scratch_write(NIC "/device", "0x1889\n"); /* a virtual function */
	CU_ASSERT_EQUAL(prepare(NIC), 0);
	scratch_write(NIC "/device", "0x159b\n");
	CU_ASSERT(fails_with(prepare(NIC), ICE_PACKAGE));
	CU_ASSERT_EQUAL(prepare(NIC ",safe-mode-support=1"), 0);
	scratch_write("." ICE_PACKAGE, "");
	CU_ASSERT_EQUAL(prepare(NIC), 0);

	scratch_write(NIC "/vendor", "0x1d0f\n");
	CU_ASSERT_EQUAL(check_bound_to("../drivers/igb_uio"), 0);
	CU_ASSERT(prepare(NIC) == 0 && strcmp(devargs.text, NIC) == 0);
	CU_ASSERT_EQUAL(check_bound_to("../drivers/uio_pci_generic"), 0);
	if (COMPAT_ENA_CAN_POLL) {
		CU_ASSERT(prepare(NIC) == 0 && argument(",control_path_poll_interval=") == 1000);
		CU_ASSERT_EQUAL(prepare(NIC ",control_path_poll_interval=500"), 0);
		CU_ASSERT_STRING_EQUAL(devargs.text, NIC ",control_path_poll_interval=500");
	} else {
		CU_ASSERT(fails_with(prepare(NIC), "from DPDK 24.03"));
	}
	scratch_leave();
}

/* A lock's name must fit a socket's address. */
static void
long_names_that_differ_at_the_end_have_locks_of_their_own(void)
{
	struct nic_claim claim = {0};
	char name[128];

	for (int attempt = 0; attempt < 3; attempt++) {
		snprintf(name, sizeof(name), "%d %0100d", getpid(), attempt % 2);
		CU_ASSERT_EQUAL(nic_claim(name, "", &claim, &error), attempt < 2 ? 0 : -EBUSY);
	}
}

RUN_TESTS(TEST(long_names_that_differ_at_the_end_have_locks_of_their_own),
	  TEST(af_packet_rings_suit_every_mtu), TEST(memif_rings_never_share_slots),
	  TEST(given_arguments_are_kept_unless_they_cannot_work),
	  TEST(a_pci_address_is_written_as_sysfs_does), TEST(workers_take_whole_cores_near_the_nic),
	  TEST(each_ports_workers_are_near_their_own_nic),
	  TEST(cpus_are_shared_only_when_asked_or_by_the_control_thread),
	  TEST(given_cpus_are_used_if_they_exist), TEST(each_state_of_a_pci_device_names_its_fix),
	  TEST(ice_needs_its_package_and_ena_an_interrupt_or_polling))
