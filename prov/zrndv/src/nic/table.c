/* SPDX-License-Identifier: BSD-2-Clause */
/* What is derived from the table of transports in nic/table.h. */
#include "nic/transport.h"

_Static_assert((int)ZRNDV_TRANSPORTS <= ZRNDV_TRANSPORTS_MAX, "the handshake has 8 bits for them");

#define DESCRIPTOR(id, name, descriptor) &(descriptor),
#define NAME(id, name, descriptor) name,

const struct zrndv_transport_desc *const zrndv_transports[] = { ZRNDV_TRANSPORT_TABLE(DESCRIPTOR) };
const char *const zrndv_transport_names[] = { ZRNDV_TRANSPORT_TABLE(NAME) NULL };

unsigned int zrndv_transport_mask(enum zrndv_reach reach)
{
	unsigned int mask = 0;

	for (int t = 0; t < ZRNDV_TRANSPORTS; t++)
		if (zrndv_transports[t]->reach == reach)
			mask |= 1U << t;
	return mask;
}

enum zrndv_transport zrndv_transport_for(enum zrndv_reach reach)
{
	unsigned int mask = zrndv_transport_mask(reach);

	assert(__builtin_popcount(mask) == 1);
	return __builtin_ctz(mask);
}

unsigned int zrndv_transports_of_nic(enum zrndv_transport transport)
{
	unsigned int mask = 0;

	for (int t = 0; t < ZRNDV_TRANSPORTS; t++)
		if (zrndv_transports[t]->open == zrndv_transports[transport]->open)
			mask |= 1U << t;
	return mask;
}
