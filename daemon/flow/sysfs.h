/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "util/card.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define PCI_FOLDER "/sys/bus/pci/devices/"

/* The decimal or 0x number that the file at the formatted path starts with, or -1. */
__attribute__((format(printf, 1, 2))) static inline int
sysfs_number(const char *format, ...)
{
	char text[PATH_MAX];
	va_list arguments;
	FILE *file;
	int number;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	file = fopen(text, "re");
	if (file == NULL)
		return -1;
	number = fgets(text, sizeof(text), file) != NULL ? (int)strtol(text, NULL, 0) : -1;
	fclose(file);
	return number;
}

/* Of a kernel interface's device, or -1. */
static inline int
sysfs_interface_node(const char *interface)
{
	return sysfs_number("/sys/class/net/%s/device/numa_node", interface);
}

/* Of the PCI device whose folder this is. */
static inline enum card
sysfs_card(const char *folder)
{
	return card_of(sysfs_number("%s/vendor", folder), sysfs_number("%s/device", folder));
}
