/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/findings.h"

#include "tools/smlctl/output.h"

void
add_finding(json_t *result, const char *sentence)
{
	json_array_append_new(json_object_get(result, "findings"), json_text(sentence));
}
