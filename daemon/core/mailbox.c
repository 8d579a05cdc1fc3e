/* SPDX-License-Identifier: Apache-2.0 */
#include "core/mailbox.h"

#include <errno.h>
#include <stddef.h>
#include <sys/eventfd.h>
#include <unistd.h>

int
mailbox_open(struct mailbox *mailbox)
{
	atomic_init(&mailbox->newest, NULL);
	mailbox->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return mailbox->event_fd < 0 ? -errno : 0;
}

void
mailbox_close(struct mailbox *mailbox)
{
	close(mailbox->event_fd);
}

void
mailbox_post(struct mailbox *mailbox, struct letter *letter)
{
	letter->next = atomic_load(&mailbox->newest);
	while (!atomic_compare_exchange_weak(&mailbox->newest, &letter->next, letter)) {
	}
	eventfd_write(mailbox->event_fd, 1);
}

struct letter *
mailbox_take(struct mailbox *mailbox)
{
	struct letter *letter, *oldest = NULL;

	if (atomic_load_explicit(&mailbox->newest, memory_order_relaxed) == NULL) {
		return NULL;
	}
	letter = atomic_exchange(&mailbox->newest, NULL);
	while (letter != NULL) {
		struct letter *older = letter->next;

		letter->next = oldest;
		oldest = letter;
		letter = older;
	}
	return oldest;
}
