/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeping track of which shuttles one side of a link holds. */
#include "nic/shm/shuttle.h"

#include <string.h>

void zrndv_shuttles_launch(struct zrndv_shuttles *shuttles)
{
	assert(!shuttles->launched);
	shuttles->launched = true;
	for (unsigned int number = ZRNDV_SHUTTLES; number--;)
		zrndv_shuttles_put(shuttles, number);
}

unsigned int zrndv_shuttles_take(struct zrndv_shuttles *shuttles, bool own_too)
{
	for (size_t i = shuttles->count; i--;) {
		unsigned int number = shuttles->stack[i];

		if (!own_too && number < ZRNDV_SHUTTLES)
			continue;
		if (i < --shuttles->count)
			memmove(&shuttles->stack[i], &shuttles->stack[i + 1], shuttles->count - i);
		shuttles->held &= ~(1U << number);
		return number;
	}
	return ZRNDV_NO_SHUTTLE;
}

unsigned int zrndv_shuttles_from_peer(const struct zrndv_shuttles *shuttles, unsigned int number)
{
	/* The peer's own are our peer's, and the other way round. */
	unsigned int ours = number ^ ZRNDV_SHUTTLES;

	if (ours >= ZRNDV_NO_SHUTTLE || shuttles->held >> ours & 1 ||
	    (ours < ZRNDV_SHUTTLES && !shuttles->launched))
		return ZRNDV_NO_SHUTTLE;
	return ours;
}

void zrndv_shuttles_put(struct zrndv_shuttles *shuttles, unsigned int number)
{
	assert(number < ZRNDV_NO_SHUTTLE && !(shuttles->held >> number & 1));
	shuttles->held |= 1U << number;
	shuttles->stack[shuttles->count++] = (uint8_t)number;
}
