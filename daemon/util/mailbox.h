/* SPDX-License-Identifier: Apache-2.0 */
/* An unbounded, lock-free queue into one thread. Each sender's messages stay in order. */
#pragma once

#include <stdatomic.h>

struct mailbox_entry {
	struct mailbox_entry *next;
};

struct mailbox {
	_Atomic(struct mailbox_entry *) newest;
	int event_fd; /* written after each message */
};

/* Returns 0 or a negative errno. */
int mailbox_open(struct mailbox *mailbox);
void mailbox_close(struct mailbox *mailbox);

/* Any thread. The message belongs to the receiver from now on. */
void mailbox_post(struct mailbox *mailbox, struct mailbox_entry *entry);

/* The receiving thread. Returns all waiting messages, oldest first, linked by `next`. */
struct mailbox_entry *mailbox_take(struct mailbox *mailbox);
