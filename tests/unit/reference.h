/* SPDX-License-Identifier: Apache-2.0 */
/* docs/numerics.md in scalar arithmetic. Shares no code with the kernels that it checks. */
#pragma once

#include "reduce/reduce.h"

/* inputs has every rank, host after host. out is in the caller's type, as a rank receives it. */
void reference_reduce(const struct reduce_format *format, const void *const *inputs,
		      const uint16_t *ranks_of_host, uint32_t hosts, void *out, size_t count);

/* The same with sums in racks. Hosts come rack after rack, and ends_rack marks each rack's last. */
void reference_reduce_racks(const struct reduce_format *format, const void *const *inputs,
			    const uint16_t *ranks_of_host, const bool *ends_rack, uint32_t hosts,
			    void *out, size_t count);

double reference_decode(enum dtype dtype, uint64_t encoded);
uint64_t reference_encode(enum dtype dtype, double value);
