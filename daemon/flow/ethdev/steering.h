/* SPDX-License-Identifier: Apache-2.0 */
/* Starts the device with the best steering mode that it accepts. */
#pragma once

#include "flow/ethdev/device.h"
#include "flow/inet/inet.h"

/*
 * Puts the mode, and why each better one failed, into the port's info. With an address that the
 * kernel shares, refuses every mode that would take the kernel's traffic from it. On failure the
 * device is stopped, with no rule or isolation left.
 */
int steering_start(struct device *device, struct inet_port *inet, struct error *error);

/* Stops the device and undoes all that steering_start() did. */
void steering_stop(struct device *device);
