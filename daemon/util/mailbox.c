/* SPDX-License-Identifier: Apache-2.0 */
#include "util/mailbox.h"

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
mailbox_post(struct mailbox *mailbox, struct mailbox_entry *entry)
{
	entry->next = atomic_load(&mailbox->newest);
	while (!atomic_compare_exchange_weak(&mailbox->newest, &entry->next, entry)) {
	}
	eventfd_write(mailbox->event_fd, 1);
}

struct mailbox_entry *
mailbox_take(struct mailbox *mailbox)
{
	struct mailbox_entry *entry, *oldest = NULL;

	if (atomic_load_explicit(&mailbox->newest, memory_order_relaxed) == NULL) {
		return NULL;
	}
	entry = atomic_exchange(&mailbox->newest, NULL);
	while (entry != NULL) {
		struct mailbox_entry *older = entry->next;

		entry->next = oldest;
		oldest = entry;
		entry = older;
	}
	return oldest;
}
