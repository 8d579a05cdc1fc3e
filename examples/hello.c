/* SPDX-License-Identifier: Apache-2.0 */
/* Sums one number from every rank: build/bin/sml-local -n 2 -- build/examples/hello */
#include <sml.h>
#include <stdio.h>

int
main(void)
{
	sml_client *client = NULL;
	sml_group *group = NULL;
	float value = 0;
	int failed = sml_connect(NULL, &client) || sml_group_join(client, NULL, &group);

	if (!failed) {
		value = (float)sml_group_rank(group) + 1;
		failed = sml_allreduce(group, &value, &value, 1, SML_F32, SML_SUM, NULL) != 0;
	}
	if (failed) {
		fprintf(stderr, "hello: %s\n", sml_last_error());
	} else {
		printf("rank %d of %d: the sum is %g\n", sml_group_rank(group),
		       sml_group_size(group), value);
	}
	sml_disconnect(client);
	return failed;
}
