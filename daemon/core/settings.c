/* SPDX-License-Identifier: Apache-2.0 */
#include "core/settings.h"

const char *const steering_names[STEERING_COUNT] = {
	"auto", "isolated", "rules", "reduced", "rss", "single",
};
