/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An instance is one daemon: "" is smld.service, and "NAME" is smld@NAME.service. Its unit's name,
 * less ".service", also names its files.
 */
#pragma once

#include "tools/smlctl/command.h"

#define CLIENT_GROUP "sml"
#define CONFIG_FOLDER "/etc/sml"
#define STATE_FOLDER "/var/lib/sml"
#define VOLATILE_FOLDER "/run/sml-setup" /* what holds until the next boot */

bool instance_name_is_valid(const char *instance);

/* Gives --instance, or NULL if it is absent. Returns EXIT_OK or EXIT_USAGE. */
int instance_from_option(const struct invocation *invocation, const char **instance);

/* The instances that have a file with this suffix in folder, the plain one first. */
json_t *instance_list(const char *folder, const char *suffix);

const char *instance_unit(const char *instance);
const char *instance_config_path(const char *instance);

/* A property of the unit, as systemd has it; "" if unknown. */
const char *instance_property(const char *instance, const char *property);
