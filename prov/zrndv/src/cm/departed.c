/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps the directory of departed peers, whose first entry is its oldest. */
#include "cm/departed.h"

#include <stdlib.h>

enum { DEPARTED_MAX = 16384 };

struct departure {
	struct zrndv_named named;
	int lost;
};

static int take(struct zrndv_named **departed, struct zrndv_named *named)
{
	struct departure *departure = zrndv_container(named, struct departure, named);
	int lost = departure->lost;

	zrndv_directory_remove(departed, named);
	free(departure);
	return lost;
}

void zrndv_departed_add(struct zrndv_named **departed, const struct zrndv_name *name, int lost)
{
	struct departure *departure;

	if (!zrndv_name_has_token(name))
		return;
	if (HASH_COUNT(*departed) == DEPARTED_MAX)
		take(departed, *departed);
	departure = malloc(sizeof(*departure));
	if (!departure)
		return;
	*departure = (struct departure){ { .name = *name }, lost };
	if (zrndv_directory_add(departed, &departure->named))
		free(departure);
}

int zrndv_departed_take(struct zrndv_named **departed, const struct zrndv_name *name)
{
	struct zrndv_named *named =
		zrndv_name_has_token(name) ? zrndv_directory_find(*departed, name) : NULL;

	return named ? take(departed, named) : 0;
}

void zrndv_departed_free(struct zrndv_named **departed)
{
	struct zrndv_named *named = *departed, *next;

	/* This frees the table, and leaves its members linked to each other. */
	HASH_CLEAR(hh, *departed);
	for (; named; named = next) {
		next = named->hh.next;
		free(zrndv_container(named, struct departure, named));
	}
}
