/* SPDX-License-Identifier: Apache-2.0 */
/* sml-delay: a long cable between two tap interfaces, since not every kernel has netem. */
#include "ipc/clock.h"
#include "ipc/units.h"
#include "sml.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <unistd.h>

#define EXIT_USAGE 2
#define MAX_MS 10000
#define FRAMES_PER_TURN 64
#define MAX_FRAME_BYTES (128 * KIB) /* a 64 KiB frame and its headers */
#define MAX_HELD_BYTES (256 * MIB)
/* Frames that are due within this time leave together, which saves wake-ups. */
#define BATCH_NS (50 * NS_PER_US)

#ifndef TUN_F_USO4 /* before Linux 6.2 */
#define TUN_F_USO4 0x20
#define TUN_F_USO6 0x40
#endif

static const char usage[] =
	"Usage: sml-delay NEAR FAR DELAY JITTER\n"
	"Creates the tap interfaces NEAR and FAR, and joins them. Needs CAP_NET_ADMIN.\n"
	"\n"
	"A frame sent on NEAR arrives on FAR after DELAY milliseconds, plus a random part\n"
	"of JITTER milliseconds. Frames in the other direction arrive at once.\n"
	"\n"
	"Prints \"ready\" once both exist, and runs until a signal ends it.\n";

struct frame {
	TAILQ_ENTRY(frame) link;
	uint64_t due_ns;
	size_t length;
	char bytes[]; /* after a virtio-net header, which describes the offloads */
};

struct cable {
	int near, far;
	uint64_t delay_ns, jitter_ns;
	TAILQ_HEAD(frames, frame) held; /* the earliest first */
	size_t held_bytes;
	char buffer[MAX_FRAME_BYTES];
};

static uint64_t
parse_ms_as_ns(const char *text)
{
	char *end;
	double ms = strtod(text, &end);

	if (end == text || *end != '\0' || !(ms >= 0 && ms <= MAX_MS))
		errx(EXIT_USAGE, "\"%s\" is not a number of milliseconds from 0 to %d", text,
		     MAX_MS);
	return (uint64_t)(ms * NS_PER_MS);
}

/* Without large_frames, the kernel cuts what is sent into the frames that a wire would carry. */
static int
open_tap(const char *name, bool large_frames)
{
	const unsigned long tcp_offloads = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN;
	struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

	if (fd < 0)
		err(EXIT_FAILURE, "cannot open /dev/net/tun, which the module `tun` provides");
	if (snprintf(request.ifr_name, IFNAMSIZ, "%s", name) >= IFNAMSIZ)
		errx(EXIT_USAGE, "the name \"%s\" has more than %d bytes", name, IFNAMSIZ - 1);
	if (ioctl(fd, TUNSETIFF, &request) != 0)
		err(EXIT_FAILURE, "cannot create the tap interface %s", name);
	/* A kernel that refuses an offload does that work itself. */
	if (large_frames && ioctl(fd, TUNSETOFFLOAD, tcp_offloads | TUN_F_USO4 | TUN_F_USO6) != 0)
		ioctl(fd, TUNSETOFFLOAD, tcp_offloads);
	return fd;
}

/* Reads a frame into the cable's buffer. Returns its length, or 0 if none waits. */
static size_t
receive(struct cable *cable, int tap)
{
	ssize_t length = read(tap, cable->buffer, sizeof(cable->buffer));

	if (length < 0 && errno != EAGAIN)
		err(EXIT_FAILURE, "cannot read from a tap interface");
	return length < 0 ? 0 : length;
}

/* An interface that is down loses the frame. */
static void
deliver(int tap, const void *bytes, size_t length)
{
	if (write(tap, bytes, length) < 0 && errno != EIO)
		warn("cannot write to a tap interface");
}

/* Keeps the frame in the cable's buffer until it is due. A full cable loses it. */
static void
hold(struct cable *cable, size_t length)
{
	struct frame *frame, *earlier = TAILQ_LAST(&cable->held, frames);

	if (cable->held_bytes + length > MAX_HELD_BYTES)
		return;
	frame = malloc(sizeof(*frame) + length);
	if (frame == NULL)
		err(EXIT_FAILURE, "cannot hold a frame");
	frame->due_ns = clock_now_ns() + cable->delay_ns + (uint64_t)(drand48() * cable->jitter_ns);
	frame->length = length;
	memcpy(frame->bytes, cable->buffer, length);
	cable->held_bytes += length;

	while (earlier != NULL && earlier->due_ns > frame->due_ns)
		earlier = TAILQ_PREV(earlier, frames, link);
	if (earlier == NULL)
		TAILQ_INSERT_HEAD(&cable->held, frame, link);
	else
		TAILQ_INSERT_AFTER(&cable->held, earlier, frame, link);
}

/* Returns the time until the next frame should be delivered, or 0 if none is held. */
static uint64_t
deliver_due_frames(struct cable *cable)
{
	struct frame *frame, *next;

	for (frame = TAILQ_FIRST(&cable->held); frame != NULL; frame = next) {
		uint64_t now_ns = clock_now_ns();

		if (frame->due_ns > now_ns)
			return frame->due_ns - now_ns + BATCH_NS;
		next = TAILQ_NEXT(frame, link);
		deliver(cable->far, frame->bytes, frame->length);
		TAILQ_REMOVE(&cable->held, frame, link);
		cable->held_bytes -= frame->length;
		free(frame);
	}
	return 0;
}

static void
carry_frames(struct cable *cable)
{
	struct pollfd taps[] = {{cable->near, POLLIN, 0}, {cable->far, POLLIN, 0}};
	uint64_t wait_ns = deliver_due_frames(cable);
	struct timespec wait = clock_timespec(wait_ns);
	size_t length;

	if (ppoll(taps, 2, wait_ns != 0 ? &wait : NULL, NULL) < 0 && errno != EINTR)
		err(EXIT_FAILURE, "cannot wait for frames");
	for (int i = 0; taps[0].revents != 0 && i < FRAMES_PER_TURN; i++) {
		if ((length = receive(cable, cable->near)) == 0)
			break;
		hold(cable, length);
	}
	for (int i = 0; taps[1].revents != 0 && i < FRAMES_PER_TURN; i++) {
		if ((length = receive(cable, cable->far)) == 0)
			break;
		deliver(cable->near, cable->buffer, length);
	}
}

int
main(int argc, char **argv)
{
	static struct cable cable = {.held = TAILQ_HEAD_INITIALIZER(cable.held)};

	if (argc == 2 && strcmp(argv[1], "--help") == 0)
		return fputs(usage, stdout) == EOF;
	if (argc == 2 && strcmp(argv[1], "--version") == 0)
		return puts("sml-delay " SML_VERSION) == EOF;
	if (argc != 5)
		errx(EXIT_USAGE, "give two interface names, a delay and a jitter; see --help");
	cable.delay_ns = parse_ms_as_ns(argv[3]);
	cable.jitter_ns = parse_ms_as_ns(argv[4]);
	/* Jitter must move single packets, not trains of them. */
	cable.near = open_tap(argv[1], cable.jitter_ns == 0);
	cable.far = open_tap(argv[2], true);
	srand48(if_nametoindex(argv[2])); /* the cables of one hub differ, and runs repeat */

	/* Waiting for a CPU would add to the delay. Without the privilege, it does. */
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
	puts("ready");
	fflush(stdout);
	for (;;)
		carry_frames(&cable);
}
