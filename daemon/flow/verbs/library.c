/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/verbs/library.h"

#include "util/util.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/resource.h>

#define LIBRARY "libibverbs.so.1"
#define SYMBOL(name) {"ibv_" #name, offsetof(struct verbs_library, name)},

struct verbs_library ibv;

/* Symbols are found as if smld were linked with the library, so LD_PRELOAD works as usual. */
int
library_load(struct error *error)
{
	static const struct {
		const char *name;
		size_t offset;
	} symbols[] = {{"_ibv_query_gid_table", offsetof(struct verbs_library, query_gid_table)},
		       FOR_EACH_VERB(SYMBOL)};
	struct verbs_library found;

	if (ibv.create_qp != NULL)
		return 0;
	if (dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL) == NULL)
		return error_set(error, -ELIBACC,
				 "RDMA needs libibverbs (%s); install ibverbs-providers, or your "
				 "distribution's rdma-core",
				 dlerror());
	for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
		void *function = dlsym(RTLD_DEFAULT, symbols[i].name);

		if (function == NULL)
			return error_set(error, -ELIBBAD,
					 LIBRARY " lacks %s; install rdma-core 32 or later",
					 symbols[i].name);
		memcpy((char *)&found + symbols[i].offset, (void *)&function, sizeof(function));
	}
	ibv = found;
	return 0;
}

int
library_explain(const struct ibv_device *device, const char *what, int code, struct error *error)
{
	char fix[200] = "`smlctl doctor --rdma` looks for the cause";
	struct rlimit locked;

	code = code != 0 ? code : EIO; /* some providers leave errno alone */
	if (code == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &locked) == 0 &&
	    locked.rlim_cur != RLIM_INFINITY)
		snprintf(fix, sizeof(fix),
			 "the memlock limit is %llu KiB, so raise it (`ulimit -l unlimited`, "
			 "LimitMEMLOCK=infinity, or Docker's --ulimit memlock=-1)",
			 (unsigned long long)locked.rlim_cur >> 10);
	else if (code == EPERM || code == EACCES)
		snprintf(fix, sizeof(fix),
			 "allow /dev/infiniband/%s (DeviceAllow=char-infiniband_verbs rw, or "
			 "Docker's --device)",
			 device->dev_name);
	return error_set(error, -EIO, "RDMA device %s: cannot %s (%s); %s", device->name, what,
			 strerror(code), fix);
}
