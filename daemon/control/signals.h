/* SPDX-License-Identifier: Apache-2.0 */
/* No signal that can be caught ends the daemon unannounced, except a fault and SIGQUIT. */
#pragma once

/* Before any thread exists. Signals then wait for signals_open(). */
void signals_block(void);

/* Returns a signalfd for them, or -1 with errno set. After the drivers have started. */
int signals_open(void);
