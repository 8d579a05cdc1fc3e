/* SPDX-License-Identifier: Apache-2.0 */
/* Configuration files: each one either loads or is explained. */
#include "config/config.h"
#include "fuzz.h"
#include "util/text.h"

#include <sys/mman.h>
#include <unistd.h>

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	int file = memfd_create("conf", 0);
	char path[32], *report;
	size_t report_bytes;
	FILE *stream = open_memstream(&report, &report_bytes);
	struct settings *settings;

	REQUIRE(write(file, data, bytes) == (ssize_t)bytes);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	settings = settings_load(path, stream);
	fclose(stream);
	REQUIRE((settings == NULL) == (report_bytes > 0));
	REQUIRE(text_is_utf8(report));
	settings_free(settings);
	free(report);
	close(file);
	return 0;
}
