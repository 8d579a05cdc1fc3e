/* SPDX-License-Identifier: Apache-2.0 */
/* What differs in a daemon that the library has started for a job, with its socket as stdin. */
#pragma once

#include "config/settings.h"

/*
 * Leaves the rank behind: returns in a child that shares nothing with it. address is the one to
 * advertise, or "". Returns NULL after saying why not on stderr.
 */
struct settings *private_start(const char *address);
