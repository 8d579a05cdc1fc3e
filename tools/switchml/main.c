/* SPDX-License-Identifier: Apache-2.0 */
/* sml-switch: a SwitchML switch and its controller in software, for trials and tests. */
#include "sml.h"
#include "tools/switchml/controller.h"
#include "util/util.h"

#include <arpa/inet.h>
#include <err.h>
#include <event2/event.h>
#include <getopt.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXIT_USAGE 2
#define FRAMES_PER_TURN 256
#define RECEIVE_BUFFER_BYTES (64 << 20)

static const char usage[] =
	"Usage: sml-switch --interface NAME --address IP [OPTION]...\n"
	"Acts as a SwitchML switch and its controller. Needs CAP_NET_RAW.\n"
	"\n"
	"  --interface NAME    where workers' frames arrive; its MAC address is the switch's\n"
	"  --address IP        the switch's address, which the interface need not have\n"
	"  --listen IP[:PORT]  the controller's address (127.0.0.1:50099)\n"
	"  --loss PERCENT      drop this share of frames, in each direction\n"
	"  --fault KIND        refuse (all workers), mute-controller or mute-switch\n"
	"  --verbose           print each request to the controller, in hexadecimal\n"
	"  --help, --version\n"
	"\n"
	"Prints \"ready\" once it serves, and runs until SIGINT or SIGTERM.\n";

struct options {
	const char *interface;
	struct switchml_address address;
	struct sockaddr_in listen;
	double loss; /* 0 to 1 */
	enum controller_mood mood;
	bool mute_switch;
	bool verbose;
};

struct software_switch {
	struct options options;
	int fd;
	struct switch_model *model;
};

static void
parse_fault(const char *text, struct options *options)
{
	if (strcmp(text, "refuse") == 0)
		options->mood = CONTROLLER_REFUSES;
	else if (strcmp(text, "mute-controller") == 0)
		options->mood = CONTROLLER_MUTE;
	else if (strcmp(text, "mute-switch") == 0)
		options->mute_switch = true;
	else
		errx(EXIT_USAGE, "--fault takes refuse, mute-controller or mute-switch");
}

static double
parse_loss(const char *text)
{
	char *end;
	double percent = strtod(text, &end);

	if (end == text || *end != '\0' || !(percent >= 0 && percent <= 100))
		errx(EXIT_USAGE, "--loss takes a number from 0 to 100");
	return percent / 100;
}

static uint32_t
parse_ip(const char *text)
{
	struct in_addr ip;

	if (inet_pton(AF_INET, text, &ip) != 1)
		errx(EXIT_USAGE, "--address takes an IPv4 address, such as 10.0.0.254");
	return ntohl(ip.s_addr);
}

static struct sockaddr_in
parse_listen(const char *text)
{
	struct sockaddr_in address;
	int bytes = sizeof(address);

	/* libevent would ignore whatever follows the port's digits. */
	if (text[strspn(text, "0123456789.:")] != '\0' ||
	    evutil_parse_sockaddr_port(text, (struct sockaddr *)&address, &bytes) != 0)
		errx(EXIT_USAGE,
		     "--listen takes an IPv4 address and maybe a port, such as 10.0.0.254:50099");
	if (address.sin_port == 0)
		address.sin_port = htons(SWITCHML_CONTROLLER_PORT);
	return address;
}

static struct options
parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{"interface", required_argument, NULL, 'i'},
		{"address", required_argument, NULL, 'a'},
		{"listen", required_argument, NULL, 'l'},
		{"loss", required_argument, NULL, 'p'},
		{"fault", required_argument, NULL, 'f'},
		{"verbose", no_argument, NULL, 'v'},
		{"help", no_argument, NULL, 'h'},
		{"version", no_argument, NULL, 'V'},
		{0},
	};
	struct options options = {.listen = parse_listen("127.0.0.1")};
	int letter;

	while ((letter = getopt_long(argc, argv, "hv", known, NULL)) != -1) {
		switch (letter) {
		case 'i':
			options.interface = optarg;
			break;
		case 'a':
			options.address.ip = parse_ip(optarg);
			break;
		case 'l':
			options.listen = parse_listen(optarg);
			break;
		case 'p':
			options.loss = parse_loss(optarg);
			break;
		case 'f':
			parse_fault(optarg, &options);
			break;
		case 'v':
			options.verbose = true;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		case 'V':
			puts("sml-switch " SML_VERSION);
			exit(EXIT_SUCCESS);
		default:
			errx(EXIT_USAGE, "see --help");
		}
	}
	if (optind < argc || options.interface == NULL || options.address.ip == 0)
		errx(EXIT_USAGE,
		     "give --interface and --address, and no other arguments; see --help");
	return options;
}

/* Raw, because stock workers' checksums would not pass a UDP socket. Learns the MAC address. */
static int
open_interface(struct options *options)
{
	struct sockaddr_ll link = {
		.sll_family = AF_PACKET,
		.sll_protocol = htons(ETHERTYPE_IP),
		.sll_ifindex = (int)if_nametoindex(options->interface),
	};
	socklen_t link_bytes = sizeof(link);
	int buffer_bytes = RECEIVE_BUFFER_BYTES;
	int fd;

	if (link.sll_ifindex == 0)
		errx(EXIT_FAILURE, "there is no interface %s; see `ip link`", options->interface);
	fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0);
	if (fd < 0)
		err(EXIT_FAILURE, "cannot open a raw socket, which needs root or CAP_NET_RAW");
	if (bind(fd, (struct sockaddr *)&link, sizeof(link)) != 0 ||
	    getsockname(fd, (struct sockaddr *)&link, &link_bytes) != 0)
		err(EXIT_FAILURE, "cannot use interface %s", options->interface);
	memcpy(options->address.mac, link.sll_addr, ETHER_ADDR_LEN);
	/* Every worker's whole window can arrive at once. */
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &buffer_bytes, sizeof(buffer_bytes)) != 0)
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof(buffer_bytes));
	return fd;
}

static bool
loses_frame(const struct options *options)
{
	return options->mute_switch || drand48() < options->loss;
}

static void
send_frame(void *context, uint32_t rank, const struct switch_frame *frame, size_t bytes)
{
	const struct software_switch *self = context;

	/* A full queue drops the frame, as in any switch. */
	if (!loses_frame(&self->options))
		send(self->fd, frame, bytes, 0);
}

static void
on_frames(evutil_socket_t fd, short events, void *argument)
{
	const struct software_switch *self = argument;
	struct switch_frame frame;

	for (int i = 0; i < FRAMES_PER_TURN; i++) {
		ssize_t bytes = recv(fd, &frame, sizeof(frame), 0);

		if (bytes < 0)
			return;
		if (!loses_frame(&self->options))
			switch_model_receive(self->model, &frame, (size_t)bytes);
	}
}

static void
print_request(void *context, const char *method, const struct rpc_message *request)
{
	uint8_t encoded[RPC_MAX_ENCODED_BYTES];
	size_t bytes = rpc_encode(request, encoded);

	printf("%s ", method);
	for (size_t i = 0; i < bytes; i++)
		printf("%02x", encoded[i]);
	putchar('\n');
}

static void
on_signal(evutil_socket_t signal, short events, void *base)
{
	event_base_loopbreak(base);
}

static void
serve(struct event_base *base, struct software_switch *self)
{
	struct event *events[] = {
		event_new(base, self->fd, EV_READ | EV_PERSIST, on_frames, self),
		evsignal_new(base, SIGINT, on_signal, base),
		evsignal_new(base, SIGTERM, on_signal, base),
	};

	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		if (events[i] == NULL || event_add(events[i], NULL) != 0)
			errx(EXIT_FAILURE, "out of memory");
	puts("ready");
	event_base_dispatch(base);
	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		event_free(events[i]);
}

int
main(int argc, char **argv)
{
	struct software_switch self = {.options = parse_options(argc, argv)};
	struct event_base *base = event_base_new();
	struct controller *controller;

	signal(SIGPIPE, SIG_IGN);
	setlinebuf(stdout);
	self.fd = open_interface(&self.options);
	self.model = switch_model_create(&self.options.address, send_frame, &self);
	if (base == NULL || self.model == NULL)
		errx(EXIT_FAILURE, "out of memory");
	controller = controller_create(base, &self.options.listen, self.model, self.options.mood);
	if (controller == NULL)
		err(EXIT_FAILURE, "cannot listen on %s:%u", inet_ntoa(self.options.listen.sin_addr),
		    ntohs(self.options.listen.sin_port));
	if (self.options.verbose)
		controller_observe(controller, print_request, NULL);
	serve(base, &self);
	controller_destroy(controller);
	switch_model_destroy(self.model);
	event_base_free(base);
	close(self.fd);
	return EXIT_SUCCESS;
}
