/* SPDX-License-Identifier: Apache-2.0 */
/* A live view: the daemon's rates, fitted to the terminal. */
#include "tools/smlctl/observe/rates.h"
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/waiting.h"
#include "tools/smlctl/observe/words.h"

#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#define FIRST_INTERVAL_SECONDS 0.25
#define USUAL_COLUMNS 80
#define MAX_COLUMNS 120
#define LINES_ABOVE_TABLES 5
#define LINES_AROUND_TABLE 2

#define ENTER_SCREEN "\033[?1049h\033[?25l"
#define LEAVE_SCREEN "\033[?25h\033[?1049l"
#define HOME "\033[H"
#define CLEAR_LINE "\033[2K"
#define CLEAR_BELOW "\033[J"
#define REVERSE "\033[7m"
#define NORMAL "\033[m"

static struct termios g_keyboard;
static bool g_on_screen;

struct screen {
	int columns;
	size_t lines, used;
};

PRINTF_LIKE(3)
static void
draw_line(struct screen *screen, bool is_heading, const char *format, ...)
{
	char text[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (!g_on_screen) {
		print_line("%s", text);
	} else if (screen->used < screen->lines) {
		printf("%s" CLEAR_LINE "%s%s" NORMAL, screen->used > 0 ? "\r\n" : HOME,
		       is_heading ? REVERSE : "", fitted(text, screen->columns).text);
	}
	screen->used++;
}

static void
draw_rails(struct screen *screen, const json_t *rails)
{
	size_t index, up = 0;
	double speed = 0;
	json_t *rail;

	json_array_foreach (rails, index, rail) {
		up += flag_of(rail, "link_up");
		speed += flag_of(rail, "link_up") ? real_of(rail, "speed_mbps") * 1e6 : 0;
	}
	draw_line(screen, false, "Rails    %zu of %zu up, %s", up, json_array_size(rails),
		  of_speed(speed).text);
}

static void
draw_summary(struct screen *screen, const json_t *status, const json_t *rates)
{
	const json_t *port = json_object_get(status, "port");
	const json_t *pool = fullest_pool(status);
	const json_t *rails = json_object_get(status, "rails");
	const json_t *work = json_object_get(status, "work");
	double speed = real_of(port, "speed_mbps") * 1e6;
	char busy[512] = "";
	json_t *lcore;
	size_t index;

	draw_line(screen, false, "%s: up %s, %s, %s%s%s", text_of(status, "host"),
		  of_duration(real_of(status, "uptime_ns")).text,
		  of_things(real_of(work, "groups"), "group").text,
		  of_things(real_of(work, "joins"), "pending join").text,
		  flag_of(status, "draining") ? ", DRAINING" : "",
		  g_on_screen ? "  (q quits)" : "");
	if (pool == NULL) {
		draw_line(screen, false, "Port     none");
	} else if (json_array_size(rails) > 1) {
		draw_rails(screen, rails);
	} else {
		draw_line(screen, false, "Port     %s, link %s, %s, steering %s",
			  text_of(port, "device"), flag_of(port, "link_up") ? "up" : "DOWN",
			  of_speed(speed).text, text_of(port, "steering"));
	}
	draw_line(screen, false, "Traffic  out %s, in %s, resent %s, drops %s/s",
		  of_bit_rate(real_of(rates, "tx_bits_per_s")).text,
		  of_bit_rate(real_of(rates, "rx_bits_per_s")).text,
		  of_share(real_of(rates, "resend_share")).text,
		  of_count(real_of(rates, "drops_per_s")).text);
	json_array_foreach (json_object_get(rates, "lcores"), index, lcore) {
		snprintf(strchr(busy, '\0'), sizeof(busy) - strlen(busy), " %.0f",
			 100 * real_of(lcore, "busy_share"));
	}
	draw_line(screen, false, "Lcores   busy %%:%s", busy);
	draw_line(screen, false, "Buffers  %s in use, %s reserved by groups",
		  of_share(share(real_of(pool, "buffers") - real_of(pool, "free"),
				 real_of(pool, "buffers")))
			  .text,
		  of_share(share(real_of(pool, "lent"), real_of(pool, "lendable"))).text);
}

static int
name_columns(const struct screen *screen)
{
	return (screen->columns > USUAL_COLUMNS ? screen->columns : USUAL_COLUMNS) - 62;
}

static void
draw_group(struct screen *screen, const json_t *group)
{
	if (group == NULL) {
		draw_line(screen, true,
			  "ID       %s STATE     RANKS   OPS/S  BYTES/S MOVING   MEDIAN",
			  fitted("GROUP", name_columns(screen) + 4).text);
		return;
	}
	draw_line(screen, false, "%.8s %s %-9s %5ld %7s %8s %6s %8s", text_of(group, "id"),
		  fitted(text_of(group, "name"), name_columns(screen) + 4).text,
		  text_of(group, "state"), number_of(group, "size"),
		  of_count(real_of(group, "operations_per_s")).text,
		  of_bytes(real_of(group, "bytes_per_s")).text,
		  of_share(real_of(group, "moving_share")).text,
		  of_duration(real_of(json_object_get(group, "latency_ns"), "p50")).text);
}

static void
draw_peer(struct screen *screen, const json_t *peer)
{
	if (peer == NULL) {
		draw_line(screen, true, "%s GROUPS    SENDING  RECEIVING RESENT      RTT",
			  fitted("PEER", name_columns(screen) + 17).text);
		return;
	}
	draw_line(screen, false, "%s %6ld %10s %10s %6s %8s",
		  fitted(text_of(peer, "host"), name_columns(screen) + 17).text,
		  number_of(peer, "groups"), of_bit_rate(real_of(peer, "tx_bits_per_s")).text,
		  of_bit_rate(real_of(peer, "rx_bits_per_s")).text,
		  of_share(real_of(peer, "resend_share")).text,
		  real_of(peer, "rtt_ns") > 0 ? of_duration(real_of(peer, "rtt_ns")).text : "-");
}

/* draw_row() draws the heading when given NULL. */
static void
draw_table(struct screen *screen, const json_t *rows, size_t room,
	   void (*draw_row)(struct screen *screen, const json_t *row))
{
	size_t count = json_array_size(rows), shown = count <= room ? count : room - (room > 0);

	draw_line(screen, false, "%s", "");
	draw_row(screen, NULL);
	for (size_t i = 0; i < shown; i++) {
		draw_row(screen, json_array_get(rows, i));
	}
	if (shown < count) {
		draw_line(screen, false, "and %zu more", count - shown);
	}
}

static size_t
less(size_t amount, size_t taken)
{
	return amount > taken ? amount - taken : 0;
}

static void
draw(const json_t *status, const json_t *rates)
{
	const json_t *peers = json_object_get(rates, "peers");
	struct screen screen = {USUAL_COLUMNS, INT_MAX, 0};
	struct winsize size = {0};
	size_t room, peer_rows = json_array_size(peers);

	if (g_on_screen && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
		screen.columns = size.ws_col < MAX_COLUMNS ? size.ws_col : MAX_COLUMNS;
		screen.lines = size.ws_row;
	}
	room = less(screen.lines, LINES_ABOVE_TABLES + 2 * LINES_AROUND_TABLE);
	draw_summary(&screen, status, rates);
	draw_table(&screen, json_object_get(rates, "groups"),
		   room - (peer_rows < room / 2 ? peer_rows : room / 2), draw_group);
	draw_table(&screen, peers, less(screen.lines, screen.used + LINES_AROUND_TABLE), draw_peer);
	if (screen.used < screen.lines) {
		fputs(g_on_screen ? "\r\n" CLEAR_BELOW : "\n", stdout);
	}
	fflush(stdout);
}

static void
on_resize(int number)
{
}

/* Ctrl-Z is off, since a stopped top would leave the terminal as it had set it. */
static void
enter_screen(void)
{
	struct termios keys;

	if (tcgetattr(STDIN_FILENO, &g_keyboard) == 0) {
		keys = g_keyboard;
		keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
		keys.c_cc[VSUSP] = keys.c_cc[VQUIT] = _POSIX_VDISABLE;
		tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	}
	signal(SIGWINCH, on_resize);
	fputs(ENTER_SCREEN, stdout);
	g_on_screen = true;
}

static void
leave_screen(void)
{
	if (g_on_screen) {
		tcsetattr(STDIN_FILENO, TCSAFLUSH, &g_keyboard);
		fputs(LEAVE_SCREEN, stdout);
		fflush(stdout);
		g_on_screen = false;
	}
}

/* Returns false if the user wants to stop. Any other key, or a new size, ends the wait early. */
static bool
wait_for_next(double seconds)
{
	bool has_keys = g_on_screen && isatty(STDIN_FILENO);
	struct pollfd keyboard = {has_keys ? STDIN_FILENO : -1, POLLIN, 0};
	char key = 0;

	if (!interrupted() && poll(&keyboard, 1, (int)(seconds * 1000)) > 0 &&
	    read(STDIN_FILENO, &key, 1) != 1) {
		return false;
	}
	return key != 'q' && !interrupted();
}

static int
watch(const struct invocation *invocation, struct stats *stats, long count, double interval_s)
{
	double wait_s = g_on_screen ? fmin(interval_s, FIRST_INTERVAL_SECONDS) : interval_s;
	json_t *before, *after;
	int status = stats_ask_status(stats, &before);

	for (; status == EXIT_OK && count > 0 && !ferror(stdout) && wait_for_next(wait_s);
	     count--) {
		status = stats_ask_status(stats, &after);
		if (status == EXIT_OK) {
			json_t *rates = find_rates(before, after);

			if (invocation->json) {
				print_json(rates);
			} else {
				draw(after, rates);
			}
			json_decref(rates);
		}
		json_decref(before);
		before = after;
		wait_s = interval_s;
	}
	json_decref(before);
	return status;
}

static int
run(const struct invocation *invocation)
{
	const char *terminal = getenv("TERM");
	double interval_s = 1;
	long count = LONG_MAX;
	struct stats *stats;
	bool was_on_screen;
	int status;

	if (option_real(invocation, "interval", 0.01, 3600, &interval_s) != EXIT_OK ||
	    option_integer(invocation, "count", 1, LONG_MAX, &count) != EXIT_OK) {
		return EXIT_USAGE;
	}
	status = stats_open(invocation->socket, &stats);
	if (status != EXIT_OK) {
		return status;
	}
	catch_interrupts();
	if (!invocation->json && count == LONG_MAX && isatty(STDOUT_FILENO) &&
	    !same(terminal, "dumb")) {
		enter_screen();
	}
	status = watch(invocation, stats, count, interval_s);
	was_on_screen = g_on_screen;
	leave_screen();
	stats_close(stats);
	/* The error was printed on the alternate screen, which is gone now. */
	return status != EXIT_OK && was_on_screen ? fail(status, "the daemon stopped answering.")
						  : status;
}

static const struct command top_command = {
	.name = "top",
	.summary = "Watch traffic, lcores, groups and peers live",
	.description = "Fills the terminal until q or Ctrl-C. With --count, --json or a pipe, it\n"
		       "prints one report after another instead.",
	.options =
		{
			{"interval", "SECONDS", "between reports (default 1)", 'i'},
			{"count", "N", "stop after this many reports", 'n'},
		},
	.run = run,
};

REGISTER_COMMAND(top_command)
