/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/driver_sockets.h"

#include <dirent.h>
#include <stdlib.h>

uint32_t
driver_sockets_find(bool (*matches)(int fd, const void *wanted), const void *wanted, int *fds,
		    uint32_t max_fds)
{
	DIR *folder = opendir("/proc/self/fd");
	const struct dirent *entry;
	uint32_t count = 0;

	if (folder == NULL)
		return 0;
	while (count < max_fds && (entry = readdir(folder)) != NULL) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] != '.' && matches(fd, wanted))
			fds[count++] = fd;
	}
	closedir(folder);
	return count;
}
