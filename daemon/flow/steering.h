/* SPDX-License-Identifier: Apache-2.0 */
/* The steering ladder: starts the device on the best rung that it accepts. */
#pragma once

#include "flow/device.h"

struct steering_result {
	enum steering rung;
	char notes[512]; /* why each higher rung failed */
};

/*
 * With kernel_keeps_traffic, refuses every rung that would take the kernel's traffic from it. On
 * failure the device is stopped, with no rule or isolation left.
 */
int steering_start(struct device *device, const struct station *station, bool kernel_keeps_traffic,
		   struct steering_result *result, struct error *error);

/* Stops the device and undoes all that steering_start() did. */
void steering_stop(struct device *device, enum steering rung);
