/* SPDX-License-Identifier: Apache-2.0 */
/* An unbounded, lock-free queue into one thread. Each sender's letters stay in order. */
#pragma once

#include <stdatomic.h>

struct letter {
	struct letter *next;
};

struct mailbox {
	_Atomic(struct letter *) newest;
	int event_fd; /* written after each letter */
};

/* Returns 0 or a negative errno. */
int mailbox_open(struct mailbox *mailbox);
void mailbox_close(struct mailbox *mailbox);

/* Any thread. The letter belongs to the receiver from now on. */
void mailbox_post(struct mailbox *mailbox, struct letter *letter);

/* The receiving thread. Returns all waiting letters, oldest first, linked by `next`. */
struct letter *mailbox_take(struct mailbox *mailbox);
