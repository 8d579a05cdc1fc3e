/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/destination.h"

#include "tools/smlctl/host/values.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

static int
fail_to_write(const struct destination *destination)
{
	return fail(EXIT_FAILED, "cannot write %s: %s.", destination->path, strerror(errno));
}

int
destination_open(const char *path, struct destination *destination)
{
	int fd;

	*destination = (struct destination){path, stdout};
	if (same(path, "-")) {
		return EXIT_OK;
	}
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	destination->file = fd < 0 ? NULL : fdopen(fd, "w");
	return destination->file == NULL ? fail_to_write(destination) : EXIT_OK;
}

int
destination_close(const struct invocation *invocation, struct destination *destination,
		  json_t *summary, const char *sentence)
{
	bool is_output = destination->file == stdout;
	bool failed = fflush(destination->file) != 0 || ferror(destination->file);

	keep(summary);
	if ((!is_output && fclose(destination->file) != 0) || failed) {
		return fail_to_write(destination);
	}
	if (!is_output && invocation->json) {
		json_object_set_new(summary, "file", json_text(destination->path));
		print_json(summary);
	} else if (!is_output) {
		print_line("%s", sentence);
	}
	return EXIT_OK;
}
