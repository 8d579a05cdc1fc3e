/* SPDX-License-Identifier: Apache-2.0 */
/* Stands in for switchml/session.c: a SwitchML controller that keeps a daemon waiting. */
#pragma once

/* Ends the wait of the daemon that registered last, if any waits. */
void controller_refuse_one(void);
